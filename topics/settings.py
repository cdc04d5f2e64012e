"""Where Kafka is, and how Shardline's topics are laid out on it."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from shardline.schemas.limits import RECORD_BYTES

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})")


class KafkaSettings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    kafka: str
    """Kafka's bootstrap addresses: `host:port`, separated by commas."""
    topic_prefix: str = Field("", pattern=r"^[A-Za-z0-9._-]{0,100}$")
    """Put before every topic, group and Redis key, so that platforms can share the stores."""
    partitions: int = Field(4, ge=1, le=4096)
    """Partitions of `commits`, `state` and `invocations`. Fixed once the topics exist."""
    delivery_topics: int = Field(2, ge=1, le=1024)
    """The number of `deliveries.N` topics."""
    lanes_per_topic: int = Field(2, ge=1, le=1024)
    """Partitions of each `deliveries.N` topic."""
    replication: int = Field(-1, ge=-1, le=32)
    """Replicas of the topics that Shardline creates; -1 takes the broker's default."""
    create_topics: bool = True
    """Create missing topics at start. They are verified either way."""
    kafka_timeout: float = Field(10, ge=0.01, le=3600)
    """Seconds to wait for Kafka before giving up on a request."""

    @field_validator("kafka")
    @classmethod
    def _addresses(cls, value: str) -> str:
        addresses = [address.strip() for address in value.split(",")]
        for address in addresses:
            match = _ADDRESS.fullmatch(address)
            if match is None or not 0 < int(match[2]) < 65536:
                raise ValueError("expected host:port, or several separated by commas")
        return ",".join(addresses)

    @property
    def lanes(self) -> int:
        return self.delivery_topics * self.lanes_per_topic

    def group_of(self, lane: int) -> int:
        """The number of the topic that holds a lane."""
        return lane // self.lanes_per_topic

    def client_config(self) -> dict[str, Any]:
        """What every librdkafka client starts from."""
        return {
            "bootstrap.servers": self.kafka,
            "client.id": "shardline",
            # librdkafka writes straight to standard error; errors reach our log by callback.
            "log_level": 0,
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 1000,
            "message.max.bytes": RECORD_BYTES + 64 * 1024,
            "allow.auto.create.topics": False,
        }


class GatewayAddress(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    gateway_url: str
    """Where bots reach the gateway, such as `wss://bots.example.org/gateway`."""

    @field_validator("gateway_url")
    @classmethod
    def _plain(cls, value: str) -> str:
        # Several libraries append their own query without looking for one.
        if not re.fullmatch(r"wss?://[^\s/?#]+(/[^\s?#]*)?", value):
            raise ValueError("expected a ws:// or wss:// URL with no query")
        return value.rstrip("/")

    def home_url(self, group: int) -> str:
        """Its last step names a `deliveries.N` topic, so a proxy can route by it."""
        base = self.gateway_url
        return f"{base}/{group}" if base.count("/") > 2 else f"{base}/gateway/{group}"
