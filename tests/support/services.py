"""Fixtures for the real servers that the tests share. Each starts when it is first asked for.

Kafka and Redis are not emptied between tests: name topics, groups and keys with `prefix`.
A test that stops or kills a server starts one of its own.
"""

import secrets
import shutil

import pytest

from benchmarks.postgres import ABSENT, LocalPostgres, postgres_directory, postgres_programs
from shardline.runtime.local_kafka import LocalKafka
from shardline.runtime.local_redis import LocalRedis
from tests.support.needs import missing


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The broker's address, as host:port."""
    server = LocalKafka(tmp_path_factory.mktemp("kafka"))
    server.start()
    yield server.address
    # A clean shutdown would flush records that nobody will read. The log is kept.
    server.kill()
    shutil.rmtree(server.directory / "data")


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(scope="session")
def postgres_server():
    if postgres_programs() is None:
        missing(ABSENT)
    with postgres_directory() as directory, LocalPostgres(directory) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database of this test's own."""
    name = postgres_server.create_database()
    yield postgres_server.url(name)
    postgres_server.drop_database(name)


@pytest.fixture
def prefix():
    """A prefix for topics and keys that no other test has, such as "t3f9a1c07."."""
    return f"t{secrets.token_hex(4)}."
