"""What the registry says of the bots that people invoke, kept until it changes.

As at a gateway, changes come by the `registry` topic, and restrictions also by a lease.
"""

import asyncio
import time
from collections.abc import Sequence

import structlog

from shardline.registry import addressees, lease
from shardline.registry.addressees import Addressee
from shardline.registry.database import Database, RegistryUnavailableError
from shardline.schemas.ids import parse_id
from shardline.topics.tail import Fetched, Place

log = structlog.get_logger()

_LEASE_SECONDS = 2
_TRUSTED_SECONDS = 8
"""Without a lease. Revocations must hold within ten."""
_KEPT_SECONDS = 60
_MOST_KEPT = 50_000

Asked = tuple[int, int, int]
"""An application, a server and a command."""


class Directory:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[int, dict[Asked, tuple[float, Addressee]]] = {}
        self._added = self._cursor = 0
        self._renewed_at = -float("inf")

    def kept(self, asked: Asked) -> Addressee | None:
        now, found = time.monotonic(), self._known.get(asked[0], {}).get(asked)
        if found is None or now > min(found[0], self._renewed_at + _TRUSTED_SECONDS):
            return None
        return found[1]

    async def read(self, asked: Sequence[Asked]) -> list[Addressee]:
        """From the registry itself. Raises `RegistryUnavailableError`."""
        self._added += len(asked)
        if self._added > _MOST_KEPT:
            self._known, self._added = {}, len(asked)
        # Taken first: a change that is announced during the query drops the table that it fills.
        tables = [self._known.setdefault(each[0], {}) for each in asked]
        found = await self._database.read(addressees.find, asked)
        for table, each, addressee in zip(tables, asked, found, strict=True):
            table[each] = (time.monotonic() + _KEPT_SECONDS, addressee)
        return found

    def take(self, _place: Place, records: list[Fetched]) -> None:
        """Every key on `registry` has its application second."""
        for record in records:
            steps = (record.key or b"").decode(errors="replace").split("/")
            self._known.pop(parse_id(steps[1] if len(steps) > 1 else None) or 0, None)

    async def run(self) -> None:
        while True:
            try:
                await self.renew()
            except RegistryUnavailableError as error:
                log.debug("the lease was not renewed", error=str(error))
            await asyncio.sleep(_LEASE_SECONDS)

    async def renew(self) -> None:
        while True:
            asked_at = time.monotonic()
            entries, self._cursor = await self._database.read(lease.changes_since, self._cursor)
            if not entries:
                self._renewed_at = asked_at
                return
            self.take(("", 0), [Fetched(0, entry.key, None) for entry in entries])
