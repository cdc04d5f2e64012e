"""Lane records in memory: one shared store of recent and re-read stretches, bounded in bytes."""

import asyncio
import bisect
import time
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import structlog

from shardline.gateway.cursor import Item
from shardline.schemas.deliveries import RUN, Recipient
from shardline.schemas.faults import MalformedError
from shardline.topics.tail import Archive, ExpiredError, Fetched, Place

log = structlog.get_logger()

SEGMENT_BYTES = 512 * 1024
_RECORD_OVERHEAD = 200
_BYTES_PER_REPLAY = 2 * SEGMENT_BYTES
_REPLAY_SECONDS = 30


class LaneRecord:
    __slots__ = ("audiences", "items", "offset")

    def __init__(self, record: Fetched) -> None:
        self.offset = record.offset
        self.audiences: Sequence[Sequence[Recipient]] = ()
        self.items: Sequence[Item] = ()
        try:
            run = RUN.decode(record.value or b"")
        except MalformedError as error:
            # Every node skips it alike, so sequence numbers still agree.
            log.error("skipped an unreadable lane record", offset=record.offset, error=str(error))
            return
        source = f"{run.source_topic}/{run.source_partition}"
        self.audiences = run.audiences
        self.items = [Item(source, entry) for entry in run.entries]


Addressed = tuple[int, Item, int]
"""An entry's lane offset, the entry, and the recipient's generation."""


class Segment:
    """The records from `first` up to `end`. They are decoded when a session first asks."""

    def __init__(self, first: int) -> None:
        self.first = self.end = first
        self.size = 0
        self._unread: list[Fetched] = []
        self._by_application: dict[int, list[Addressed]] = defaultdict(list)

    def append(self, record: Fetched) -> int:
        size = len(record.value or b"") + _RECORD_OVERHEAD
        self._unread.append(record)
        self.end = record.offset + 1
        self.size += size
        return size

    @property
    def is_decoded(self) -> bool:
        return not self._unread

    def addressed_to(self, application_id: int, offset: int) -> list[Addressed]:
        for fetched in self._unread:
            record = LaneRecord(fetched)
            for item in record.items:
                for recipient in record.audiences[item.entry.audience]:
                    addressed = (record.offset, item, recipient.generation)
                    self._by_application[recipient.application_id].append(addressed)
        self._unread.clear()
        mine = self._by_application.get(application_id, [])
        return mine[bisect.bisect_left(mine, offset, key=lambda each: each[0]) :]


class History:
    def __init__(self, archive: Archive, most_bytes: int, replay_bytes: int = 0) -> None:
        self._archive = archive
        self._most = most_bytes
        self._most_for_replays = replay_bytes
        self._for_replays, self._replays_end = 0, 0.0
        self._held = 0
        self._segments: dict[Place, list[Segment]] = defaultdict(list)
        self._by_use: OrderedDict[Segment, Place] = OrderedDict()
        self._reading: dict[Place, asyncio.Lock] = defaultdict(asyncio.Lock)

    def append(self, place: Place, start: int, record: Fetched) -> None:
        """Keep a record that the tail just read. No record lies from `start` up to it."""
        segments = self._segments[place]
        if not segments or segments[-1].end != start or segments[-1].size >= SEGMENT_BYTES:
            self._insert(place, Segment(start))
        self._held += segments[-1].append(record)
        self._trim()

    def expect_replay(self) -> None:
        """Make more room for a while. Without it, a herd that reads more than the bound holds
        would evict each stretch just before the next session needs it."""
        self._for_replays = min(self._most_for_replays, self._for_replays + _BYTES_PER_REPLAY)
        self._replays_end = time.monotonic() + _REPLAY_SECONDS

    def forget(self, place: Place) -> None:
        for segment in self._segments.pop(place, ()):
            self._held -= segment.size
            del self._by_use[segment]

    async def segment_at(self, place: Place, offset: int, end: int) -> Segment:
        """A segment that covers `offset`, which is below `end`, the tail's position.

        Sessions that wait for one stretch share one read. Raises `ReadError` or `ExpiredError`.
        """
        found = self._find(place, offset)
        if found is not None:
            return found
        async with self._reading[place]:
            found = self._find(place, offset)
            if found is not None:
                return found
            later = (s.first for s in self._segments[place] if s.first > offset)
            end = min(end, next(later, end))
            records = await self._archive.read(place, offset, end, SEGMENT_BYTES)
            if not records:
                raise ExpiredError(f"{place[0]}[{place[1]}] does not hold offset {offset}")
            segment = Segment(offset)
            self._held += sum(map(segment.append, records))
            self._insert(place, segment)
            self._trim()
            return segment

    def _find(self, place: Place, offset: int) -> Segment | None:
        segments = self._segments[place]
        after = bisect.bisect_right(segments, offset, key=lambda segment: segment.first)
        if after == 0 or segments[after - 1].end <= offset:
            return None
        self._by_use.move_to_end(segments[after - 1])
        return segments[after - 1]

    def _insert(self, place: Place, segment: Segment) -> None:
        bisect.insort(self._segments[place], segment, key=lambda each: each.first)
        self._by_use[segment] = place

    def _trim(self) -> None:
        if self._for_replays and time.monotonic() > self._replays_end:
            self._for_replays = 0
        while self._held > self._most + self._for_replays:
            segment, place = self._by_use.popitem(last=False)
            self._segments[place].remove(segment)
            self._held -= segment.size
