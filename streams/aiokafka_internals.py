"""Every reach into aiokafka's private parts, each with its reason. It runs on Faust's thread.

- Its limit on a fetch counts compressed bytes, and its limit on records is filled from one
  partition before the next. Ours takes a bounded share of each partition.
- It moves on without a word when the offset that it wants has expired. Ours tells where it went.
- Faust has it read uncommitted records, and crashes the app when a commit fails.
"""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiokafka
import structlog
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import ConsumerStoppedError, KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from shardline.streams.batch import Arrival

log = structlog.get_logger()

# Faust's services log under their class's module, which would make its chatter ours.
FAUST_LOG = logging.getLogger("faust")

SHARE_RECORDS = 500
SHARE_BYTES = 512 * 1024
"""What one partition may add to a round, uncompressed. The record that passes it is the last."""
_SHARES_A_ROUND = 4
"""Where fewer partitions have records, each takes more: a round waits as long whatever it holds."""

# A partition that is left out of one fetch waits for all of it; Faust's takes 1.5 s. A hot one is
# left out while it has records waiting here, so fetches are shorter still at such times.
_FETCH_WAIT_MS = 100
_BUSY_FETCH_WAIT_MS = 10
# For this long, waiting records hold back every fetch from their broker. aiokafka's is 0.1.
_HOLD_BACK_SECONDS = 0.05


class Share(NamedTuple):
    """One partition's part of a round."""

    start: int
    """Where reading went on. It is the last share's `end` unless Kafka no longer has that."""
    arrivals: list[Arrival]
    end: int
    """The next offset to read, past any transaction markers and aborted records."""
    log_end: int | None
    """Where the partition's readable records ended at its last fetch."""


class ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = FAUST_LOG

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        self._ensure_consumer()._fetcher._prefetch_backoff = _HOLD_BACK_SECONDS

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

    async def shares(self, partitions: list[TP], timeout: float) -> dict[int, Share]:
        """A share of each partition that has a position. Waits only if there is nothing to read."""
        consumer = self._ensure_consumer()
        fetcher = consumer._fetcher
        if consumer._closed or fetcher._closed:
            raise ConsumerStoppedError
        # Without the context, aiokafka takes the worker for stuck and leaves the group.
        with fetcher._subscriptions.fetch_context():
            if not any(tp in fetcher._records for tp in partitions):
                waiter = fetcher._create_fetch_waiter()
                await asyncio.wait([waiter], timeout=timeout)
                if not waiter.cancel():
                    waiter.result()
            if fetcher._subscriptions.reassignment_in_progress:
                return {}
            _raise_failed_fetch(fetcher, partitions)
            waiting = sum(tp in fetcher._records for tp in partitions)
            each = max(1, _SHARES_A_ROUND // max(1, waiting))
            taken = {tp.partition: _take_share(fetcher, tp, each) for tp in partitions}
            busy = any(tp in fetcher._records for tp in partitions)
            fetcher._fetch_max_wait_ms = _BUSY_FETCH_WAIT_MS if busy else _FETCH_WAIT_MS
            return {partition: share for partition, share in taken.items() if share is not None}


def _raise_failed_fetch(fetcher: Any, partitions: list[TP]) -> None:
    """Before any share is taken, since the error would drop those."""
    for tp in partitions:
        waiting = fetcher._records.get(tp)
        if waiting is not None and not isinstance(waiting, FetchResult):
            _fetch_again(fetcher, tp)
            waiting.check_raise()


def _take_share(fetcher: Any, tp: TP, times: int) -> Share | None:
    state = fetcher._subscriptions.subscription.assignment.state_value(tp)
    if state is None or not state.has_valid_position:
        return None
    start, waiting, size = state.position, fetcher._records.get(tp), 0
    arrivals: list[Arrival] = []
    most_records, most_bytes = times * SHARE_RECORDS, times * SHARE_BYTES
    while waiting is not None and len(arrivals) < most_records and size < most_bytes:
        record = waiting.getone()
        if record is None:
            _fetch_again(fetcher, tp)
            break
        key, value, headers = record.key, record.value or b"", record.headers
        arrivals.append(Arrival(record.offset, max(record.timestamp or 0, 0), key, value, headers))
        size += len(key or b"") + len(value)
        for name, content in headers:
            size += len(name) + len(content or b"")
    return Share(
        start, arrivals, state.position, state.highwater if state.lso is None else state.lso
    )


def _fetch_again(fetcher: Any, tp: TP) -> None:
    del fetcher._records[tp]
    fetcher._notify(fetcher._wait_consume_future)
