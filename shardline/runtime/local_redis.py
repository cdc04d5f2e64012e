"""A real Redis or Valkey as a child of this process."""

from collections.abc import Sequence
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from shardline.runtime import programs
from shardline.runtime.local_server import LocalServer
from shardline.runtime.ports import LOOPBACK


class LocalRedis(LocalServer):
    """Keeps its keys in an append-only file, so they survive a restart or a kill."""

    name = "Redis"

    @property
    def url(self) -> str:
        return f"redis://{LOOPBACK}:{self.port}/0"

    def _prepare(self) -> Sequence[str | Path]:
        program = programs.redis_server(self._abandoned)
        return [
            program,
            *("--bind", LOOPBACK),
            *("--port", str(self.port)),
            *("--appendonly", "yes"),
            *("--save", ""),
        ]

    def _serves(self) -> bool:
        try:
            with redis.Redis(
                LOOPBACK, self.port, socket_timeout=1, retry=Retry(NoBackoff(), 0)
            ) as client:
                # Both commands are refused until the append-only file is loaded.
                client.ping()
                return Path(client.config_get("dir")["dir"]).samefile(self.directory)
        except (redis.RedisError, OSError):
            return False
