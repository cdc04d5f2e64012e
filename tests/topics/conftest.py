"""Fixtures for a topic on the shared broker, and for a broker that is not there."""

import socket

import pytest

from shardline.topics.catalogue import Catalogue
from shardline.topics.provision import ensure_topics
from shardline.topics.settings import KafkaSettings


@pytest.fixture
def settings(kafka, prefix):
    return KafkaSettings(kafka=kafka, topic_prefix=prefix, kafka_timeout=30)


@pytest.fixture
def topic(settings):
    """The name of an empty topic of four partitions."""
    ensure_topics(settings)
    return Catalogue(settings).commits.name


@pytest.fixture
def unreachable():
    """Settings that name a port which is held, so nobody else has it, and does not listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield KafkaSettings(kafka=f"127.0.0.1:{held.getsockname()[1]}", kafka_timeout=0.3)
