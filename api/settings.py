"""The `api` role's settings."""

from pathlib import Path

from pydantic import Field

from shardline.connectors.identify_limits import IdentifySettings
from shardline.connectors.settings import ChatSettings, RedisSettings
from shardline.registry.settings import RegistrySettings
from shardline.topics.settings import GatewayAddress, KafkaSettings


class ApiSettings(
    KafkaSettings, RegistrySettings, ChatSettings, RedisSettings, GatewayAddress, IdentifySettings
):
    data_dir: Path
    """Where RocksDB keeps its files. Each process needs a folder of its own."""
    request_bytes: int = Field(256 * 1024, ge=1024)
    """The largest request body."""
    request_timeout: float = Field(30, gt=0)
    """Seconds in which a request's body must arrive."""
    replica_patience: float = Field(1, ge=0)
    """Seconds that a call waits for a new grant or channel to reach the replica."""
    outbox_lease: float = Field(5, ge=0.1)
    """Seconds after which the outbox rows of a silent process go to the others."""
    snapshot_rate: float = Field(20, gt=0)
    """The most snapshots that one process asks the chat service for in a second."""
