"""The shared fixtures give real, working servers."""

import psycopg
import pytest
import redis
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import until_sync


def test_kafka_answers(kafka, prefix):
    admin = AdminClient({"bootstrap.servers": kafka})
    admin.create_topics([NewTopic(f"{prefix}a", 1)])[f"{prefix}a"].result()
    until_sync(lambda: f"{prefix}a" in admin.list_topics(timeout=10).topics)


def test_redis_answers(redis_url, prefix):
    with redis.Redis.from_url(redis_url) as client:
        assert client.incr(f"{prefix}count") == 1


@pytest.mark.parametrize("_round", [1, 2])
def test_each_test_gets_an_empty_database(postgres_url, _round):
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT to_regclass('seen')").fetchone() == (None,)
        connection.execute("CREATE TABLE seen (id int)")
