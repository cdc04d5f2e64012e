"""The stream worker's settings."""

from pathlib import Path

from pydantic import Field

from shardline.topics.settings import KafkaSettings


class StreamsSettings(KafkaSettings):
    data_dir: Path
    """Where RocksDB keeps its files. Each process needs a folder of its own."""
    cached_entries: int = Field(500_000, ge=1)
    """Roles, channels, members and installations that a worker keeps decoded in memory."""
    worker_timeout: float = Field(6, ge=6)
    """Seconds of silence after which a worker's partitions go to the others."""
