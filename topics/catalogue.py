"""Every topic: its name, its partitions, and how long it keeps what."""

from typing import NamedTuple

from shardline.topics.settings import KafkaSettings

_MINUTE_MS = 60_000
_DAY_MS = 24 * 60 * _MINUTE_MS


class Topic(NamedTuple):
    name: str
    schema: str
    partitions: int
    retention_ms: int | None
    """What Shardline asks for when it creates the topic. None means compacted."""
    least_retention_ms: int = 0
    exact_partitions: bool = True
    """False where no reader or writer depends on the count."""

    @property
    def compacted(self) -> bool:
        return self.retention_ms is None


class Catalogue:
    def __init__(self, settings: KafkaSettings) -> None:
        prefix, count = settings.topic_prefix, settings.partitions
        week, month, quarter_hour = 7 * _DAY_MS, 30 * _DAY_MS, 15 * _MINUTE_MS
        self.commits = Topic(f"{prefix}commits", "commit", count, week, quarter_hour)
        self.state = Topic(f"{prefix}state", "state", count, None)
        self.registry = Topic(f"{prefix}registry", "registry", 1, None)
        self.invocations = Topic(f"{prefix}invocations", "invocation", count, _DAY_MS, quarter_hour)
        self.activity = Topic(f"{prefix}activity", "activity", 1, week, exact_partitions=False)
        self.audit = Topic(f"{prefix}audit", "audit", 1, month, exact_partitions=False)
        self.dead_letters = Topic(
            f"{prefix}dead-letters", "dead_letter", 1, week, exact_partitions=False
        )
        self.deliveries = [
            Topic(
                f"{prefix}deliveries.{number}",
                "run",
                settings.lanes_per_topic,
                2 * quarter_hour,
                quarter_hour,
            )
            for number in range(settings.delivery_topics)
        ]

    @property
    def topics(self) -> list[Topic]:
        return [
            self.commits,
            self.state,
            self.registry,
            *self.deliveries,
            self.invocations,
            self.activity,
            self.audit,
            self.dead_letters,
        ]

    def place_of(self, lane: int) -> tuple[str, int]:
        """A lane's topic and partition."""
        number, partition = divmod(lane, self.deliveries[0].partitions)
        return self.deliveries[number].name, partition
