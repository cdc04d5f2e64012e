"""A local, read-only copy of `state` in RocksDB."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from rocksdict import Options, Rdict

from shardline.schemas.faults import ShardlineError
from shardline.schemas.state import STATE, Kind, ServerState, StateEntry
from shardline.topics.catalogue import Catalogue
from shardline.topics.provision import topic_identity
from shardline.topics.settings import KafkaSettings
from shardline.topics.state_store import ServerCache, keep_highest, load_server, stored_entry
from shardline.topics.tail import BEGINNING, Archive, Fetched, Place, Tail

# An entry's key starts with a digit, so these cannot collide with one.
_IDENTITY = b"topic"
_POSITION = b"position/%d"
_CHANNEL = b"channel/%d/"
_UNSETTLED = b"unsettled/"
_CACHE_ENTRIES = 200_000


class StateReplica:
    """Trails the stream workers by milliseconds. Reads block for one RocksDB look-up or scan."""

    def __init__(self, db: Rdict, settings: KafkaSettings, archive: Archive) -> None:
        self._db = db
        self._archive = archive
        self._cache = ServerCache[ServerState](_CACHE_ENTRIES)
        self._advanced = asyncio.Event()
        topic = Catalogue(settings).state
        self._positions = {
            (topic.name, partition): int(db.get(_POSITION % partition) or 0)
            for partition in range(topic.partitions)
        }
        self.tail = Tail(settings, self._take)
        self.on_unsettled: Callable[[], None] = lambda: None
        """Called when `unsettled` has something new."""
        for place, position in self._positions.items():
            self.tail.follow(place, position or BEGINNING)

    def server(self, server_id: int) -> ServerState:
        """Empty, and of unknown standing, for a server never heard of. Do not change it."""
        state = self._cache.get(server_id)
        if state is None:
            state = load_server(self._db, server_id)
            self._cache.put(state)
        return state

    def server_of_channel(self, channel_id: int) -> ServerState | None:
        for key in self._keys(_CHANNEL % channel_id):
            return self.server(int(key))
        return None

    def unsettled(self) -> Iterator[StateEntry]:
        """Entries that call for work outside the pipeline, until `settle` is told it is done.

        These are servers that want a snapshot, and installations that the chat service ended.
        """
        for key in list(self._keys(_UNSETTLED)):
            entry = stored_entry(self._db, key)
            if entry is not None:
                yield entry

    def settle(self, entry: StateEntry) -> None:
        if stored_entry(self._db, entry.key) == entry:
            self._db.delete(_UNSETTLED + entry.key)

    async def catch_up(self) -> None:
        """Wait until all that `state` holds now has been read. Raises `ShardlineError`."""
        ends = await self._archive.ends(self._positions)
        while any(self._positions[place] < end for place, end in ends.items()):
            if self.tail.failure.done():
                raise ShardlineError(f"cannot read state: {self.tail.failure.result()}")
            self._advanced.clear()
            advanced: asyncio.Future[Any] = asyncio.ensure_future(self._advanced.wait())
            try:
                await asyncio.wait(
                    [advanced, self.tail.failure], return_when=asyncio.FIRST_COMPLETED
                )
            finally:
                advanced.cancel()

    def _keys(self, prefix: bytes) -> Iterator[bytes]:
        for key in self._db.keys(from_key=prefix):
            assert isinstance(key, bytes)
            if not key.startswith(prefix):
                return
            yield key.removeprefix(prefix)

    def _take(self, place: Place, records: list[Fetched]) -> None:
        for _, key, raw in records:
            # Server 0 holds the workers' own bookkeeping.
            if key is None or raw is None or key.startswith(b"0/"):
                continue
            entry = STATE.decode(raw)
            if entry.kind is not Kind.PART and keep_highest(self._db, key, raw):
                self._index(entry)
        self._positions[place] = position = records[-1].offset + 1
        self._db.put(_POSITION % place[1], b"%d" % position)
        self._advanced.set()

    def _index(self, entry: StateEntry) -> None:
        cached = self._cache.get(entry.server_id)
        if cached is not None:
            cached.put(entry.kind, entry.id, entry.body)
        if entry.kind is Kind.CHANNEL:
            self._flag(_CHANNEL % entry.id + b"%d" % entry.server_id, entry.channel is not None)
        elif entry.kind in (Kind.SERVER, Kind.INSTALLATION):
            wanted = entry.server is not None and entry.server.wants_snapshot
            ended = entry.installation is not None and entry.installation.ended_by not in (
                "",
                "revoke",
            )
            self._flag(_UNSETTLED + entry.key, wanted or ended)
            if wanted or ended:
                self.on_unsettled()

    def _flag(self, key: bytes, raised: bool) -> None:
        if raised:
            self._db.put(key, b"")
        else:
            self._db.delete(key)


def _open(directory: Path, identity: bytes) -> Rdict:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_max_open_files(256)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        db = Rdict(str(directory), options)
        if db.get(_IDENTITY) not in (None, identity):
            # A copy of another topic of the same name: its offsets mean nothing here.
            db.close()
            Rdict.destroy(str(directory), options)
            db = Rdict(str(directory), options)
    except Exception as error:  # rocksdict raises the bare class
        raise ShardlineError(f"cannot open the state replica in {directory}: {error}") from None
    db.put(_IDENTITY, identity)
    return db


@asynccontextmanager
async def open_replica(settings: KafkaSettings, directory: Path) -> AsyncIterator[StateReplica]:
    """Yields once it has caught up. `tail.failure` completes if it ever stops following."""
    identity = await asyncio.to_thread(topic_identity, settings, Catalogue(settings).state)
    async with AsyncExitStack() as stack:
        db = _open(directory, identity.encode())
        stack.callback(db.close)
        replica = StateReplica(db, settings, await stack.enter_async_context(Archive(settings)))
        await stack.enter_async_context(replica.tail)
        await replica.catch_up()
        yield replica
