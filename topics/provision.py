"""Creating the topics where that is allowed, and checking them at every start."""

import time
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from shardline.schemas.faults import ShardlineError
from shardline.schemas.limits import RECORD_BYTES
from shardline.topics.catalogue import Catalogue, Topic
from shardline.topics.settings import KafkaSettings

_SEGMENT_BYTES = 128 * 1024 * 1024
# Time for a partition's owner to rewrite what a paused former owner overtook.
_COMPACTION_LAG_MS = 10 * 60_000


def ensure_topics(settings: KafkaSettings) -> None:
    """Blocks. Raises `ShardlineError` if Kafka is out of reach or a topic is not as it must be."""
    admin = AdminClient(settings.client_config())
    topics = Catalogue(settings).topics
    try:
        counts = _partition_counts(admin, settings)
        missing = [topic for topic in topics if topic.name not in counts]
        if missing and not settings.create_topics:
            listed = ", ".join(topic.name for topic in missing)
            raise ShardlineError(f"missing topics, and create_topics is off: {listed}")
        if missing:
            _create(admin, missing, settings)
            counts = _await_metadata(admin, missing, settings)
        resources = [ConfigResource(ResourceType.TOPIC, topic.name) for topic in topics]
        answers = admin.describe_configs(resources, request_timeout=settings.kafka_timeout)
        for topic, resource in zip(topics, resources, strict=True):
            config = {name: entry.value for name, entry in answers[resource].result().items()}
            verify(topic, counts[topic.name], config)
    except KafkaException as error:
        reason = error.args[0].str()
        raise ShardlineError(f"cannot reach Kafka at {settings.kafka}: {reason}") from None


def topic_identity(settings: KafkaSettings, topic: Topic) -> str:
    """A name that changes when the topic is made anew, so local copies of it can be told apart.

    Blocks. Brokers that have no topic ids give the same name every time.
    """
    admin = AdminClient(settings.client_config())
    asked = TopicCollection([topic.name])
    try:
        answers = admin.describe_topics(asked, request_timeout=settings.kafka_timeout)
        uuid = answers[topic.name].result().topic_id
    except KafkaException as error:
        raise ShardlineError(f"cannot describe {topic.name}: {error.args[0].str()}") from None
    halves = (uuid.get_most_significant_bits(), uuid.get_least_significant_bits())
    return "".join(f"{half % 2**64:016x}" for half in halves)


def verify(topic: Topic, partitions: int, config: dict[str, Any]) -> None:
    """Raises `ShardlineError` naming the first way in which an existing topic is unfit."""
    config = {name: value for name, value in config.items() if value is not None}
    policy = config.get("cleanup.policy", "delete")
    retention = int(config.get("retention.ms", -1))
    largest = int(config.get("max.message.bytes", RECORD_BYTES))
    if topic.exact_partitions and partitions != topic.partitions:
        fault = f"has {partitions} partitions, but the settings call for {topic.partitions}"
    elif topic.compacted and policy != "compact":
        fault = f"has cleanup.policy={policy}, and needs compact"
    elif not topic.compacted and "compact" in policy:
        fault = f"has cleanup.policy={policy}, and needs delete"
    elif not topic.compacted and 0 <= retention < topic.least_retention_ms:
        fault = f"has retention.ms={retention}, and needs at least {topic.least_retention_ms}"
    elif largest < RECORD_BYTES:
        fault = f"has max.message.bytes={largest}, and needs at least {RECORD_BYTES}"
    else:
        return
    raise ShardlineError(f"topic {topic.name} {fault}")


def _partition_counts(admin: AdminClient, settings: KafkaSettings) -> dict[str, int]:
    metadata = admin.list_topics(timeout=settings.kafka_timeout)
    return {name: len(t.partitions) for name, t in metadata.topics.items() if t.error is None}


def _create(admin: AdminClient, topics: list[Topic], settings: KafkaSettings) -> None:
    requests = [
        NewTopic(topic.name, topic.partitions, settings.replication, config=_config(topic))
        for topic in topics
    ]
    answers = admin.create_topics(requests, request_timeout=settings.kafka_timeout)
    for name, answer in answers.items():
        try:
            answer.result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise ShardlineError(f"cannot create topic {name}: {error.args[0].str()}") from None


def _config(topic: Topic) -> dict[str, str]:
    if topic.retention_ms is None:
        return {
            "cleanup.policy": "compact",
            "min.compaction.lag.ms": str(_COMPACTION_LAG_MS),
            "segment.bytes": str(_SEGMENT_BYTES),
        }
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(topic.retention_ms),
        # Kafka deletes whole segments, so retention holds only if they roll.
        "segment.ms": str(topic.retention_ms // 2),
    }


def _await_metadata(
    admin: AdminClient, topics: list[Topic], settings: KafkaSettings
) -> dict[str, int]:
    deadline = time.monotonic() + settings.kafka_timeout
    while True:
        counts = _partition_counts(admin, settings)
        absent = [topic.name for topic in topics if topic.name not in counts]
        if not absent:
            return counts
        if time.monotonic() > deadline:
            raise ShardlineError(f"topic {absent[0]} was created, but Kafka does not list it")
        time.sleep(0.05)
