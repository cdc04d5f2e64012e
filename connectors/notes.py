"""What nodes tell each other of an interaction, in Redis. Nothing depends on it being there."""

import asyncio
import time

from redis.asyncio import Redis
from redis.exceptions import RedisError

from shardline.connectors.batching import Batcher

# Longer than any takeover, after which a worker reads its predecessor's invocations again.
_KEPT_MS = 120_000
_PATIENCE_SECONDS = 0.25
_REST_SECONDS = 1

_NOTE = """
local earlier = {}
for n, key in ipairs(KEYS) do
  local name, value = ARGV[2 * n], ARGV[2 * n + 1]
  earlier[n] = redis.call('HGET', key, name) or ''
  if value ~= '' and earlier[n] == '' then
    redis.call('HSET', key, name, value)
    redis.call('PEXPIRE', key, ARGV[1])
  end
end
return earlier
"""


class Notes:
    """No call raises, or takes more than half a second. Without Redis, each gives None."""

    def __init__(self, redis: Redis, prefix: str) -> None:
        self._prefix = f"{prefix}interaction:"
        self._note = redis.register_script(_NOTE)
        self._batcher = Batcher(self._ask)
        self._resting_until = 0.0

    async def read(self, interaction_id: int, name: str) -> bytes | None:
        """Empty if nothing is noted."""
        return await self.write(interaction_id, name, b"")

    async def write(self, interaction_id: int, name: str, value: bytes) -> bytes | None:
        """The first value stays. Gives what was there before."""
        return await self._batcher.ask((interaction_id, name, value))

    async def _ask(self, asked: list[tuple[int, str, bytes]]) -> list[bytes | None]:
        if time.monotonic() >= self._resting_until:
            keys = [f"{self._prefix}{id_}" for id_, _, _ in asked]
            terms = [term for _, name, value in asked for term in (name.encode(), value)]
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return list(await self._note(keys, [_KEPT_MS, *terms]))
            except (RedisError, TimeoutError):
                self._resting_until = time.monotonic() + _REST_SECONDS
        return [None] * len(asked)
