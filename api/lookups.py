"""The registry reads that every call makes, shared among the calls that are under way."""

from shardline.connectors.batching import Batcher
from shardline.registry.applications import Application
from shardline.registry.grants import Installation
from shardline.registry.store import Registry
from shardline.registry.tokens import PATTERN, strip_prefix


class Lookups:
    """Nothing is kept, and no question joins a query that has begun. So a reset or a revocation
    holds from the next call. Each method may raise `RegistryUnavailableError`."""

    def __init__(self, registry: Registry) -> None:
        self._tokens = Batcher(registry.authenticate_all)
        self._installations = Batcher(registry.installations_at)
        self._both = Batcher(registry.applications_at)

    async def authenticate(self, token: str) -> Application | None:
        """A malformed token is refused even while the registry is away."""
        return await self._tokens.ask(token) if PATTERN.fullmatch(strip_prefix(token)) else None

    async def installation(self, application_id: int, server_id: int) -> Installation | None:
        return await self._installations.ask((application_id, server_id))

    async def application_in(
        self, application_id: int, server_id: int
    ) -> tuple[Application | None, Installation | None]:
        return await self._both.ask((application_id, server_id))
