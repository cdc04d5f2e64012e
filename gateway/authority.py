"""What the `registry` topic has said since sessions identified: the push path of revocation."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from shardline.schemas.faults import MalformedError
from shardline.schemas.records import REGISTRY, RegistryEntry
from shardline.telemetry.jobs import raise_when, running
from shardline.topics.catalogue import Catalogue
from shardline.topics.settings import KafkaSettings
from shardline.topics.tail import BEGINNING, Archive, Fetched, Place, Tail

log = structlog.get_logger()

_FIRST_GENERATION = 1


class Authority:
    """Holds only what differs from a new application's, so most of them cost no memory."""

    def __init__(self) -> None:
        self.floors: dict[int, dict[int, int]] = {}
        """By application and server: events written under a lower generation are withheld."""
        self._applications: dict[int, tuple[int, int, bool]] = {}
        self.on_application: Callable[[int], None] = lambda application_id: None

    def admits(self, application_id: int, token_generation: int) -> bool:
        _, newest, suspended = self._applications.get(application_id, (0, 0, False))
        return token_generation >= newest and not suspended

    def learn(self, entry: RegistryEntry) -> None:
        """Entries may come twice and out of order."""
        grant, application = entry.installation, entry.application
        if grant is not None and grant.floor > _FIRST_GENERATION:
            floors = self.floors.setdefault(grant.application_id, {})
            floors[grant.server_id] = max(grant.floor, floors.get(grant.server_id, 0))
        if application is None:
            return
        known = self._applications.get(application.id)
        ordinary = application.token_generation <= _FIRST_GENERATION and not application.suspended
        if not ordinary if known is None else entry.version > known[0]:
            standing = (entry.version, application.token_generation, application.suspended)
            self._applications[application.id] = standing
            self.on_application(application.id)


@asynccontextmanager
async def open_authority(settings: KafkaSettings, archive: Archive) -> AsyncIterator[Authority]:
    """Yields once all that the topic held has been read."""
    authority, caught_up = Authority(), asyncio.Event()
    place = (Catalogue(settings).registry.name, 0)
    end = (await archive.ends([place]))[place]

    def take(_place: Place, records: list[Fetched]) -> None:
        for record in records:
            try:
                if record.value is not None:
                    authority.learn(REGISTRY.decode(record.value))
            except MalformedError as error:
                log.error("skipped a registry record", offset=record.offset, error=str(error))
        if records[-1].offset + 1 >= end:
            caught_up.set()

    async with Tail(settings, take) as tail, running(raise_when(tail.failure)):
        tail.follow(place, BEGINNING)
        if end:
            await caught_up.wait()
        yield authority
