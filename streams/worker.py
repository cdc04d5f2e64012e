"""The order in which a batch's records reach Kafka, so that a crash anywhere loses nothing."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import structlog
from rocksdict import Rdict

from shardline.schemas.state import STATE
from shardline.streams import table
from shardline.streams.batch import Arrival, Batch
from shardline.streams.journal import read_journal, spent_parts, write_journal
from shardline.streams.settings import StreamsSettings
from shardline.streams.shortcuts import LoadedServer, Shortcuts
from shardline.telemetry import metrics
from shardline.topics.catalogue import Catalogue
from shardline.topics.producer import Producer, Record
from shardline.topics.state_store import ServerCache, stored_entry
from shardline.topics.tail import Archive, ReadError

log = structlog.get_logger()

BATCH_OUTPUT_BYTES = 8 * 1024 * 1024
_READ_BYTES = 4 * 1024 * 1024
_TAKES_PER_TURN = 200
_OFFSET = attrgetter("offset")

Values = dict[bytes, bytes | None]


@dataclass
class _Owned:
    db: Rdict
    done: int
    """Every commit up to this offset has had all its effects."""
    rewritten: set[bytes] = field(default_factory=set)
    """Keys written since the last repair began."""


class Worker:
    """Processes the partitions of one assignment at a time.

    Any exception from `process` leaves it unusable: the process must end.
    """

    def __init__(
        self,
        settings: StreamsSettings,
        producer: Producer,
        archive: Archive,
        open_db: Callable[[int], Rdict],
    ) -> None:
        self._settings = settings
        self._catalogue = Catalogue(settings)
        self._producer = producer
        self._archive = archive
        self._open_db = open_db
        self._owned: dict[int, _Owned] = {}
        self._cache = ServerCache[LoadedServer](settings.cached_entries)
        self._shortcuts = ServerCache[Shortcuts](settings.cached_entries)
        self._turn = asyncio.Lock()

    def owns(self, partition: int) -> bool:
        return partition in self._owned

    def safe_offsets(self) -> dict[int, int]:
        """The input offsets that may be committed."""
        return {partition: owned.done + 1 for partition, owned in self._owned.items()}

    async def release(self) -> dict[int, int]:
        """Finish the batch in hand, forget every partition, and give their safe offsets."""
        async with self._turn:
            offsets = self.safe_offsets()
            self._owned = {}
            self._cache = ServerCache(self._settings.cached_entries)
            self._shortcuts = ServerCache(self._settings.cached_entries)
            return offsets

    async def process(self, arrivals: Mapping[int, Sequence[Arrival]]) -> None:
        """Each partition's commits, from its committed offset on, without gaps."""
        async with self._turn:
            await self._adopt([partition for partition in arrivals if partition not in self._owned])
            while batches := await self._judge(arrivals):
                await self._publish(batches)

    async def _judge(
        self, arrivals: Mapping[int, Sequence[Arrival]]
    ) -> dict[int, tuple[Batch, int, int]]:
        """The next batch of each partition with commits left, and its first and last offset."""
        batches = {}
        for partition, commits in arrivals.items():
            owned = self._owned[partition]
            fresh = commits[bisect_right(commits, owned.done, key=_OFFSET) :]
            if not fresh:
                continue
            batch = Batch(self._catalogue, partition, owned.db, self._cache, self._shortcuts)
            for count, arrival in enumerate(fresh, 1):
                batch.take(arrival)
                # A request of a hundred bytes can call for a GUILD_CREATE of a megabyte.
                if batch.output_bytes >= BATCH_OUTPUT_BYTES:
                    break
                if count % _TAKES_PER_TURN == 0:
                    await asyncio.sleep(0)
            metrics.COMMITS.inc(count)
            batches[partition] = (batch, fresh[0].offset, arrival.offset)
        return batches

    async def _publish(self, batches: dict[int, tuple[Batch, int, int]]) -> None:
        journals: dict[int, Values] = {}
        entries: dict[int, Values] = {}
        for partition, (batch, first, last) in batches.items():
            if batch.changes:
                owned = self._owned[partition]
                encoded = {key: STATE.encode(batch.changes[key]) for key in sorted(batch.changes)}
                entries[partition] = dict(encoded)
                journals[partition] = dict.fromkeys(spent_parts(owned.db, owned.done)) | {
                    entry.key: STATE.encode(entry)
                    for entry in write_journal(first, last, encoded.values())
                }
        # Each step is acknowledged before the next begins.
        await self._producer.send([r for batch, _, _ in batches.values() for r in batch.output()])
        await self._log(journals)
        await self._log(entries)
        for partition, (batch, _, last) in batches.items():
            owned = self._owned[partition]
            if batch.changes:
                table.store(owned.db, journals[partition] | entries[partition])
                owned.rewritten.update(journals[partition], entries[partition])
                for server in batch.servers.values():
                    self._cache.put(server)
            owned.done = last

    async def _log(self, values: Mapping[int, Values]) -> None:
        topic = self._catalogue.state.name
        await self._producer.send(
            [
                Record(topic, key, value, partition)
                for partition, pairs in values.items()
                for key, value in pairs.items()
            ]
        )

    async def _adopt(self, partitions: list[int]) -> None:
        """Bring tables up to `emitted`, and finish any batch that a crash cut short."""
        while partitions:
            try:
                await self._restore(partitions)
                break
            except ReadError as error:
                log.warning("waiting for Kafka", error=str(error))
                await asyncio.sleep(1)
        for partition in partitions:
            db = self._open_db(partition)
            emitted, journal = read_journal(db)
            missing: Values = {}
            for value in journal:
                entry = STATE.decode(value)
                held = stored_entry(db, entry.key)
                if held is None or held.offset < entry.offset:
                    missing[entry.key] = value
            await self._log({partition: missing})
            table.store(db, missing)
            self._owned[partition] = _Owned(db, emitted)

    async def _restore(self, partitions: list[int]) -> None:
        # Faust has restored the table, but a former owner may have written since.
        topic = self._catalogue.state.name
        for place, end in (await self._archive.ends((topic, p) for p in partitions)).items():
            db = self._open_db(place[1])
            while (start := table.next_unread(db)) < end:
                records = await self._archive.read(place, start, end, _READ_BYTES)
                if not records:
                    break
                table.restore(db, records)

    async def repair(self) -> None:
        """Write again the entries that a paused former owner overtook. Raises `ReadError`.

        Compaction keeps a key's last record, which would otherwise be the outdated one.
        """
        topic = self._catalogue.state.name
        owned_then = self._owned
        for owned in owned_then.values():
            owned.rewritten.clear()
        ends = await self._archive.ends((topic, partition) for partition in owned_then)
        for place, end in ends.items():
            owned, more = owned_then[place[1]], True
            while more and self._owned is owned_then:
                start = table.next_unread(owned.db)
                records = (
                    await self._archive.read(place, start, end, _READ_BYTES) if start < end else []
                )
                async with self._turn:
                    if self._owned is not owned_then:
                        return
                    more = bool(records) and table.audit(owned.db, records, owned.rewritten)
                    if not more:
                        outdated = table.overtaken(owned.db)
                        await self._log({place[1]: outdated})
                        table.store(owned.db, outdated)
                        metrics.STATE_REPAIRS.inc(len(outdated))
