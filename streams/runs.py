"""Packing a batch's events into lane records."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from shardline.entitlement.audience import Readers
from shardline.schemas import json_text
from shardline.schemas.deliveries import RUN, Entry, Recipient, Run
from shardline.schemas.limits import RECORD_BYTES
from shardline.schemas.state import Installation
from shardline.streams.announcements import SILENT, Notice
from shardline.topics.lanes import lane_of_server

PART_BYTES = 512 * 1024
"""A longer payload travels in parts of this size."""

# Upper bounds on what Avro adds, so that a record's size is known without encoding it.
_RUN_BYTES, _ENTRY_BYTES, _RECIPIENT_BYTES = 1024, 256, 20

Routes: TypeAlias = list[tuple[int, tuple[Recipient, ...]]]
"""Each lane that some readers are on, with those readers."""


def route(
    readers: Readers,
    server_id: int,
    installations: Mapping[int, Installation],
    lanes: int,
    spread: int | None = None,
) -> Routes:
    by_lane: dict[int, list[Recipient]] = defaultdict(list)
    for bot in readers:
        installation = installations.get(bot) or Installation(bot)
        spreads = installation.spreads if spread is None else (spread,)
        for lane in {lane_of_server(bot, server_id, each, lanes) for each in spreads}:
            by_lane[lane].append(Recipient(bot, installation.generation))
    return [(lane, tuple(recipients)) for lane, recipients in by_lane.items()]


class _OpenRun:
    def __init__(self) -> None:
        self.audiences: dict[tuple[Recipient, ...], int] = {}
        self.entries: list[Entry] = []
        self.size = _RUN_BYTES
        # Routes are kept, so the same tuple comes again and again, and hashing one is slow.
        self._by_identity: dict[int, tuple[int, tuple[Recipient, ...]]] = {}

    def number_of(self, recipients: tuple[Recipient, ...]) -> int:
        known = self._by_identity.get(id(recipients))
        if known is None:
            if recipients not in self.audiences:
                self.audiences[recipients] = len(self.audiences)
                self.size += len(recipients) * _RECIPIENT_BYTES
            known = self._by_identity[id(recipients)] = (self.audiences[recipients], recipients)
        return known[0]


class Runs:
    """The lane output of one batch of one source partition."""

    def __init__(self, source_topic: str, source_partition: int) -> None:
        self._source = (source_topic, source_partition)
        self._lanes: dict[int, list[_OpenRun]] = {}
        self.payload_bytes = 0

    def add(
        self,
        notice: Notice,
        routes: list[Routes],
        *,
        server_id: int,
        offset: int,
        index: int,
        time: int,
    ) -> None:
        """`routes` has one item for each of the notice's views."""
        for number, (view, lanes) in enumerate(zip(notice.views, routes, strict=True)):
            payload = b"" if view.payload is SILENT else json_text.encode(view.payload)
            pieces = [payload] if len(payload) <= PART_BYTES else _cut(payload)
            for part, piece in enumerate(pieces):
                for lane, recipients in lanes:
                    run = self._with_room(lane, len(piece), recipients)
                    run.entries.append(
                        Entry(
                            offset,
                            index,
                            number,
                            time,
                            server_id,
                            notice.effect,
                            notice.type,
                            view.intents,
                            run.number_of(recipients),
                            piece,
                            notice.session_id,
                            part,
                            len(pieces),
                        )
                    )

    def _with_room(self, lane: int, payload: int, recipients: tuple[Recipient, ...]) -> _OpenRun:
        runs = self._lanes.setdefault(lane, [])
        entry, audience = payload + _ENTRY_BYTES, len(recipients) * _RECIPIENT_BYTES
        if not runs or runs[-1].size + entry + audience > RECORD_BYTES:
            runs.append(_OpenRun())
        run = runs[-1]
        self.payload_bytes += payload
        run.size += entry
        return run

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Each record with its lane, in the order in which that lane must get them."""
        for lane, runs in self._lanes.items():
            for run in runs:
                yield lane, RUN.encode(Run(*self._source, list(run.audiences), run.entries))


def _cut(payload: bytes) -> list[bytes]:
    return [payload[at : at + PART_BYTES] for at in range(0, len(payload), PART_BYTES)]
