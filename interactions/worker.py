"""An invocation's way through a worker. Its offset is committed only after its outcome."""

import asyncio
import contextlib
import os
import socket
from dataclasses import dataclass, field

import structlog

from shardline.connectors.notes import Notes
from shardline.connectors.outcomes import Outcome, Outcomes
from shardline.connectors.tickets import Ticket, Tickets
from shardline.interactions.courier import Courier
from shardline.interactions.deadline import Ending, conclude
from shardline.interactions.dispatch import Arrival, Dispatcher, RepeatedError
from shardline.interactions.misses import MissError
from shardline.interactions.settings import InteractionsSettings
from shardline.schemas.callbacks import Miss
from shardline.schemas.faults import MalformedError
from shardline.schemas.ids import now_ms
from shardline.schemas.invocations import data_of, decode_invocation
from shardline.schemas.limits import COMMIT_BYTES
from shardline.schemas.records import ACTIVITY, DEAD_LETTER, Activity, DeadLetter, Invocation
from shardline.telemetry import metrics
from shardline.topics.catalogue import Catalogue
from shardline.topics.group import Task
from shardline.topics.producer import Producer, Record, SendError

log = structlog.get_logger()

_DETAIL_CHARACTERS = 300
_REPORTED = "reported"
_REASONS = frozenset(Miss)


@dataclass(slots=True)
class _Case:
    task: Task
    invocation: Invocation
    ticket: Ticket
    is_first: bool = False
    """No worker had it before, so none has reported it."""
    letters: list[Record] = field(default_factory=list)


class Worker:
    def __init__(
        self,
        settings: InteractionsSettings,
        dispatcher: Dispatcher,
        courier: Courier,
        outcomes: Outcomes,
        notes: Notes,
        producer: Producer,
    ) -> None:
        self._catalogue, self._lifetime_ms = Catalogue(settings), Tickets(settings).lifetime_ms
        self._dispatcher, self._courier, self._outcomes = dispatcher, courier, outcomes
        self._notes, self._producer = notes, producer
        self._node = f"{socket.gethostname()}:{os.getpid()}"
        self._room = asyncio.Semaphore(settings.interactions_in_hand)
        self._in_hand: set[asyncio.Task[None]] = set()
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def take(self, tasks: list[Task]) -> None:
        for task in tasks:
            await self._room.acquire()
            running = asyncio.create_task(self._handle(task))
            self._in_hand.add(running)
            running.add_done_callback(self._forget)
        metrics.INTERACTIONS_IN_HAND.set(len(self._in_hand))

    async def finish(self, seconds: float) -> None:
        """What is left after that is the next owner's."""
        if self._in_hand:
            await asyncio.wait(self._in_hand, timeout=seconds)
        for running in self._in_hand:
            running.cancel()
        await asyncio.gather(*self._in_hand, return_exceptions=True)

    def _forget(self, running: asyncio.Task[None]) -> None:
        self._in_hand.discard(running)
        self._room.release()
        metrics.INTERACTIONS_IN_HAND.set(len(self._in_hand))
        if not running.cancelled() and (error := running.exception()) and not self.failure.done():
            self.failure.set_result(error)

    async def _handle(self, task: Task) -> None:
        written_at = min(task.time, now_ms()) if task.time > 0 else now_ms()
        try:
            invocation = decode_invocation(task.value, written_at)
        except MalformedError as error:
            await self._send(self._dead_letter(task, None, error))
        else:
            place = (invocation.application_id, invocation.server_id, invocation.channel_id)
            ticket = Ticket(invocation.id, *place, invocation.time, invocation.type, 0)
            case = _Case(task, invocation, ticket)
            ending = await conclude(self._outcomes, ticket, self._deliver(case), self._lifetime_ms)
            if case.is_first or not await self._notes.read(ticket.id, _REPORTED):
                await self._send(self._activity(ticket, ending), *case.letters)
                await self._notes.write(ticket.id, _REPORTED, b"1")
        task.finish()

    async def _deliver(self, case: _Case) -> Outcome | None:
        task, invocation, ticket = case.task, case.invocation, case.ticket
        left = self._outcomes.seconds_left(ticket)
        if left <= 0:
            if noted := await self._outcomes.noted(ticket):
                return noted
            raise MissError(Miss.UNAVAILABLE, f"a worker read it {-left:.1f} s after its deadline")
        try:
            async with asyncio.timeout(left):
                arrival = Arrival(task.partition, task.offset, invocation, data_of(invocation))
                delivery = await self._dispatcher.dispatch(arrival)
            case.is_first = True
            if delivery.application.interactions_url is not None:
                return await self._courier.deliver(ticket, delivery)
        except RepeatedError:
            pass
        except TimeoutError:
            raise MissError(Miss.UNAVAILABLE, "the platform did not judge it in time") from None
        except MalformedError as error:
            case.letters.append(self._dead_letter(task, invocation, error))
            raise MissError(Miss.MALFORMED, f"the chat service sent it wrongly: {error}") from None
        except MissError:
            raise
        except Exception as error:  # even our own bug must leave the person an outcome
            log.error("cannot deliver an invocation", offset=task.offset, exc_info=error)
            raise MissError(Miss.UNAVAILABLE, "something went wrong in the platform") from None
        return None

    async def _send(self, *records: Record) -> None:
        while True:
            with contextlib.suppress(SendError):
                return await self._producer.send(records)
            await asyncio.sleep(1)

    def _activity(self, ticket: Ticket, ending: Ending) -> Record:
        outcome = ending.outcome
        took_ms = max(0, outcome.time - ticket.time)
        reason = outcome.reason if outcome.reason in _REASONS else Miss.UNAVAILABLE
        metrics.INTERACTIONS.labels(reason if outcome.missed else "answered").observe(
            took_ms / 1000
        )
        activity = Activity(
            ticket.application_id,
            outcome.time,
            "missed" if outcome.missed else "answered",
            self._node,
            code=outcome.type,
            duration_ms=took_ms,
            detail=ending.detail[:_DETAIL_CHARACTERS],
            interaction_id=ticket.id,
            reason=outcome.reason or None,
        )
        key = b"%d" % ticket.application_id
        return Record(self._catalogue.activity.name, key, ACTIVITY.encode(activity))

    def _dead_letter(self, task: Task, invocation: Invocation | None, error: Exception) -> Record:
        detail = str(error)[:_DETAIL_CHARACTERS]
        server_id = invocation.server_id if invocation else None
        log.warning("refused an invocation", detail=detail, server_id=server_id)
        letter = DeadLetter(
            topic=self._catalogue.invocations.name,
            partition=task.partition,
            offset=task.offset,
            time=task.time,
            reason=Miss.MALFORMED.value,
            detail=detail,
            server_id=server_id,
            type=None,
            size=len(task.value),
            value=task.value[:COMMIT_BYTES],
        )
        key = b"%d" % (server_id or 0)
        return Record(self._catalogue.dead_letters.name, key, DEAD_LETTER.encode(letter))
