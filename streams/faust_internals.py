"""Every reach into Faust's and aiokafka's private parts, each with its reason.

Faust keeps what it is good at: the group, co-assigning `commits` with `state`, the RocksDB table
and its recovery. These subclasses replace what would lose events or cap throughput:

- Its fetch loop makes four tasks for every record. Ours hands the agent one event for each fetch.
- It commits an offset once the event is acked, even if the agent raised or a send failed, and it
  stalls at the offset holes that transactions leave. Ours commits what the worker says is safe.
- Its consumer reads uncommitted records, and crashes the app when a commit fails.
- Its recovery keeps a key's last record, which may come from a paused former owner.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import aiokafka
import faust
import structlog
from aiokafka.errors import ConsumerStoppedError, IllegalStateError, KafkaError
from faust.stores.rocksdb import Store
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, EventT, StoreT
from faust.types.tuples import Message
from rocksdict import Rdict

from shardline.streams import table
from shardline.streams.batch import Arrival
from shardline.streams.worker import Worker
from shardline.topics.tail import Fetched

log = structlog.get_logger()

# Faust's services log under their class's module, which would make its chatter ours.
_FAUST_LOG = logging.getLogger("faust")
_FETCH_WAIT_MS = 100


class Round(Message):
    """One fetch of `commits`, as the single message that the agent is given."""

    __slots__ = ("arrivals", "assignment", "done")

    def __init__(
        self, tp: TP, generation: int, arrivals: dict[int, list[Arrival]], assignment: int
    ):
        super().__init__(
            tp.topic, tp.partition, 0, 0.0, 0, None, None, b"-", None, generation_id=generation
        )
        self.arrivals = arrivals
        self.assignment = assignment
        self.done = asyncio.Event()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = _FAUST_LOG

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        # A partition that is left out of one fetch waits for all of it; Faust's takes 1.5 s.
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        try:
            await self._ensure_consumer().commit(
                {aiokafka.TopicPartition(*tp): offset for tp, offset in offsets.items()}
            )
        except KafkaError as error:
            # It costs a longer replay after the next crash, and nothing else.
            log.warning("could not commit input offsets", error=type(error).__name__)
            return False
        return True

    async def rewind(self, partitions: list[TP]) -> dict[TP, int]:
        """Seek to the committed offsets, or to the start where there are none."""
        consumer = self._ensure_consumer()
        committed = {}
        for tp in partitions:
            place = aiokafka.TopicPartition(*tp)
            committed[tp] = await consumer.committed(place) or 0
            consumer.seek(place, committed[tp])
        return committed


class BatchingConsumer(driver.Consumer):
    logger = _FAUST_LOG
    _thread: _ConsumerThread
    worker: Worker
    commits_topic: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.assignment_number = 0
        """Rises at each rebalance. A round of an earlier assignment must not be processed."""
        self.working = asyncio.Event()
        """Set while this worker has its partitions, restored and positioned."""
        self._stored: dict[TP, int] = {}

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check for stuck streams counts single events, which it no longer sees."""

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.assignment_number += 1
        self.working.clear()
        await self._store(await self.worker.release())
        await super().on_partitions_revoked(revoked)

    async def _commit_tps(self, tps: Iterable[TP], start_new_transaction: bool) -> bool:
        return await self._store(self.worker.safe_offsets())

    async def _store(self, safe: Mapping[int, int]) -> bool:
        offsets = {TP(self.commits_topic, partition): offset for partition, offset in safe.items()}
        offsets = {tp: offset for tp, offset in offsets.items() if offset > self._stored.get(tp, 0)}
        stored = bool(offsets) and await self._commit(offsets)
        if stored:
            self._stored |= offsets
        return stored

    async def _drain_messages(self, fetcher: Any) -> None:
        try:
            while not (self.should_stop or fetcher.should_stop):
                if not self.working.is_set() and not self.app.rebalancing:
                    await self._take_up_partitions()
                # Commits fetched at any other time are dropped: the rewind brings them again.
                assignment = self.assignment_number if self.working.is_set() else None
                await self._hand_over(await self._fetch(), assignment)
        except (asyncio.CancelledError, ConsumerStoppedError):
            if not self.app.should_stop:
                raise

    async def _fetch(self) -> Mapping[TP, list[Any]]:
        if not self.flow_active:
            await self.wait(self.can_resume_flow)  # type: ignore[arg-type]
        active = self._get_active_partitions()
        if not active:
            await self.sleep(0.05)
            return {}
        try:
            return await self._getmany(active, 0.5 if self.working.is_set() else 0.05)
        except KafkaError as error:
            if not error.retriable:
                raise
            await self.sleep(0.2)
            return {}

    async def _take_up_partitions(self) -> None:
        assignment = self.assignment_number
        mine = sorted(tp for tp in self.assignment() if tp.topic == self.commits_topic)
        try:
            stored = await self._thread.call_thread(self._thread.rewind, mine)
        except (IllegalStateError, KafkaError):
            return  # another rebalance, or no broker: the loop tries again
        if assignment != self.assignment_number:
            return
        self._stored = stored
        if mine:
            await self._run_round({tp.partition: [] for tp in mine}, assignment)
        if assignment == self.assignment_number:
            self.working.set()

    async def _hand_over(self, fetched: Mapping[TP, list[Any]], assignment: int | None) -> None:
        arrivals = {}
        for tp, records in fetched.items():
            if tp.topic == self.commits_topic:
                arrivals[tp.partition] = [
                    Arrival(r.offset, max(r.timestamp or 0, 0), r.key, r.value or b"", r.headers)
                    for r in records
                ]
                continue
            for record in records:
                if not self.flow_active:
                    break
                await self.callback(self._to_message(tp, record))
        if arrivals and assignment is not None and assignment == self.assignment_number:
            await self._run_round(arrivals, assignment)

    async def _run_round(self, arrivals: dict[int, list[Arrival]], assignment: int) -> None:
        tp = TP(self.commits_topic, next(iter(arrivals)))
        message = Round(tp, self.app.consumer_generation_id, arrivals, assignment)
        await self.callback(message)
        # A rebalance empties the agent's queue, and the round is then never done.
        while not message.done.is_set() and assignment == self.assignment_number:
            try:
                async with asyncio.timeout(0.2):
                    await message.done.wait()
            except TimeoutError:
                if self.should_stop:
                    return


class _Transport(driver.Transport):
    Consumer = BatchingConsumer


class _KeepHighestStore(Store):
    logger = _FAUST_LOG
    in_use: Callable[[int], bool]

    def apply_changelog_batch(
        self, batch: Iterable[EventT[Any]], *_codecs: Any, **_named: Any
    ) -> None:
        records = defaultdict(list)
        for event in batch:
            message = event.message
            records[message.partition].append(Fetched(message.offset, message.key, message.value))
        for partition, fetched in records.items():
            # A late batch of a recovery that was cut short must not slip under the worker.
            if not self.in_use(partition):
                table.restore(self._db_for_partition(partition), fetched)


class StateTable(faust.Table):  # type: ignore[type-arg]
    """The worker writes it itself: Faust's `table[key] = value` never learns of a failed send."""

    logger = _FAUST_LOG

    def _new_store(self) -> StoreT[Any, Any]:
        return _KeepHighestStore(
            self.app.conf.store, self.app, self, table_name=self.name, options=self.options
        )

    @property
    def rocks(self) -> _KeepHighestStore:
        return cast(_KeepHighestStore, self.data)

    def open_db(self, partition: int) -> Rdict:
        db: Rdict = self.rocks._db_for_partition(partition)
        return db


def attach(app: faust.App, state: StateTable, worker: Worker, commits: str) -> BatchingConsumer:
    """Call before the app starts."""
    app.transport = _Transport(app.conf.broker_consumer, app, loop=app.loop)
    consumer = app.consumer
    assert isinstance(consumer, BatchingConsumer)
    consumer.worker, consumer.commits_topic = worker, commits
    state.rocks.in_use = worker.owns
    return consumer


async def crashed(app: faust.App) -> BaseException:
    """A crash only sets flags in Faust, so whoever embeds it must watch for one."""
    await app._crashed.wait()
    return app.crash_reason or RuntimeError("Faust crashed")
