"""A Redis client that fails quickly, for callers that know what to do without Redis."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from shardline.connectors.settings import RedisSettings
from shardline.schemas.faults import ShardlineError

_TIMEOUT_SECONDS = 3
_CONNECTIONS = 32


@asynccontextmanager
async def open_redis(settings: RedisSettings) -> AsyncIterator[Redis]:
    """Raises `ShardlineError` if Redis does not answer. Later calls raise `RedisError`."""
    url = settings.redis.get_secret_value()
    address = urlsplit(url).netloc.rpartition("@")[2] or urlsplit(url).path
    try:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=_CONNECTIONS,
            timeout=_TIMEOUT_SECONDS,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            # One more try, for a pooled connection that died with an earlier Redis.
            retry=Retry(NoBackoff(), 1),
        )
    except ValueError:
        raise ShardlineError("wrong setting redis: its port or database is not a number") from None
    async with Redis.from_pool(pool) as client:
        try:
            await client.ping()
        except RedisError as error:
            raise ShardlineError(f"cannot reach Redis at {address}: {error}") from None
        yield client
