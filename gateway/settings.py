"""The gateway's settings. Their defaults are the platform's promises."""

from typing import Literal

from pydantic import Field

from shardline.connectors.settings import ChatSettings, RedisSettings
from shardline.registry.settings import RegistrySettings
from shardline.topics.settings import GatewayAddress, KafkaSettings

_MEGABYTE = 1024 * 1024


class GatewaySettings(KafkaSettings, RegistrySettings, ChatSettings, RedisSettings, GatewayAddress):
    heartbeat_interval: float = Field(41.25, gt=0, lt=60)
    """Seconds between a bot's heartbeats. discord.py reconnects after 60 s of silence."""
    identify_timeout: float = Field(30, gt=0)
    """Seconds that a socket may stay without a session."""
    frames_per_minute: int = Field(120, ge=1)
    """Frames that a bot may send on one socket. One more closes it with 4008."""
    resume_window: float = Field(120, gt=0)
    """Seconds for which a session can be resumed after its socket is lost."""
    replay_limit: float = Field(600, gt=0, le=840)
    """The age in seconds of the oldest checkpoint that a resume may start from."""
    checkpoint_interval: float = Field(60, gt=0)
    """Seconds between writes of a session's summary to Redis."""
    buffer_events: int = Field(5000, ge=1)
    """Events that may wait for one socket. At this many it is closed with 4000."""
    buffer_bytes: int = Field(64 * _MEGABYTE, ge=1)
    """The same bound in bytes."""
    lane_memory_bytes: int = Field(64 * _MEGABYTE, ge=1)
    """Lane records that a node keeps in memory. A resume reads older ones from Kafka."""
    feed_timeout: float = Field(30, gt=0)
    """Seconds for which a lane may be unreadable before its sessions are closed with 4000."""
    compression: Literal["shared", "session"] = "shared"
    """`shared` compresses each event once for all sockets. `session` gives each socket its own
    stream, which sends fewer bytes for more CPU and memory."""
    member_list_interval: float = Field(30, ge=0)
    """Seconds between one bot's requests for all the members of one server."""
