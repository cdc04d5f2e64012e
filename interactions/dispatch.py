"""Judging invocations in batches, and writing those of gateway bots to their lanes."""

import asyncio
from typing import NamedTuple

import structlog

from shardline.connectors.attendance import Attendance
from shardline.connectors.batching import Batcher
from shardline.connectors.notes import Notes
from shardline.interactions.misses import MissError
from shardline.interactions.payloads import interaction
from shardline.interactions.scene import Scene
from shardline.interactions.settings import InteractionsSettings
from shardline.registry import addressees
from shardline.registry.addressees import Addressee
from shardline.registry.applications import Application
from shardline.registry.database import Database, RegistryUnavailableError
from shardline.schemas import json_text
from shardline.schemas.callbacks import Miss
from shardline.schemas.deliveries import RUN, Effect, Entry, Recipient, Run
from shardline.schemas.faults import MalformedError
from shardline.schemas.ids import parse_id
from shardline.schemas.invocations import INTERACTION_EVENT
from shardline.schemas.json_text import Payload
from shardline.schemas.limits import COMMIT_BYTES
from shardline.schemas.records import Invocation
from shardline.schemas.state import ServerState
from shardline.topics.catalogue import Catalogue
from shardline.topics.lanes import lane_of_server
from shardline.topics.producer import Producer, Record
from shardline.topics.replica import StateReplica

log = structlog.get_logger()


class Arrival(NamedTuple):
    partition: int
    offset: int
    invocation: Invocation
    data: Payload


class Delivery(NamedTuple):
    application: Application
    scene: Scene
    payload: bytes
    """Without its token."""


class RepeatedError(Exception):
    """The invocation was delivered before: from an earlier record, or by an earlier worker."""


class Dispatcher:
    """One batch at a time, so a partition's entries reach a lane in the order that sessions
    expect."""

    def __init__(
        self,
        settings: InteractionsSettings,
        database: Database,
        replica: StateReplica,
        producer: Producer,
        notes: Notes,
        attendance: Attendance,
    ) -> None:
        self._settings, self._catalogue = settings, Catalogue(settings)
        self._database, self._replica, self._producer = database, replica, producer
        self._notes, self._attendance = notes, attendance
        self._batcher = Batcher(self._dispatch_all)

    async def dispatch(self, arrival: Arrival) -> Delivery:
        """It is on its way, unless the application has an endpoint.

        Raises `MissError`, `MalformedError` or `RepeatedError`.
        """
        try:
            result = await self._batcher.ask(arrival)
        except RegistryUnavailableError as error:
            log.warning("an invocation cannot be judged", error=str(error))
            raise MissError(Miss.UNAVAILABLE, "the platform's registry did not answer") from None
        if isinstance(result, Exception):
            raise result
        return result

    async def _dispatch_all(self, arrivals: list[Arrival]) -> list[Delivery | Exception]:
        places = [(each.invocation.application_id, each.invocation.server_id) for each in arrivals]
        commands = (parse_id(each.data.get("id")) or 0 for each in arrivals)
        asked = [(*place, command) for place, command in zip(places, commands, strict=True)]
        found, present, claims = await asyncio.gather(
            self._database.read(addressees.find, asked),
            self._attendance.may_be_present(places),
            asyncio.gather(*(self._notes.write(a.invocation.id, "taken", b"1") for a in arrivals)),
        )
        results: list[Delivery | Exception] = []
        for arrival, addressee, here, taken in zip(arrivals, found, present, claims, strict=True):
            try:
                if taken:
                    raise RepeatedError
                results.append(self._dispatch_one(arrival, addressee, here))
            except Exception as error:  # even our own bug must fail only this one
                results.append(error)
        return results

    def _dispatch_one(self, arrival: Arrival, addressee: Addressee, present: bool) -> Delivery:
        (application, row, _), server_id = addressee, arrival.invocation.server_id
        if application is None or application.suspended:
            raise MissError(Miss.NOT_INSTALLED, "the application is suspended or does not exist")
        if server_id and not (row and row.live):
            raise MissError(Miss.NOT_INSTALLED, "the application is not installed in the server")
        state = self._replica.server(server_id) if server_id else ServerState(0)
        scene = Scene(arrival.invocation, state, row)
        whole = interaction(scene, arrival.data, addressee, self._settings.file_bytes)
        payload = json_text.encode(whole)
        if len(payload) > COMMIT_BYTES:
            raise MalformedError(f"the interaction would be larger than {COMMIT_BYTES:,} bytes")
        if application.interactions_url is None:
            if not present:
                raise MissError(Miss.OFFLINE, "no session is connected for the server's shard")
            self._write(arrival, application, row.generation if row else 0, payload)
        return Delivery(application, scene, payload)

    def _write(self, arrival: Arrival, bot: Application, generation: int, payload: bytes) -> None:
        """Unacknowledged: if it is lost, the deadline gives the outcome."""
        server_id, time = arrival.invocation.server_id, arrival.invocation.time
        entry = Entry(
            arrival.offset, 0, 0, time, server_id, Effect.EVENT, INTERACTION_EVENT, 0, 0, payload
        )
        run = Run("invocations", arrival.partition, [(Recipient(bot.id, generation),)], [entry])
        value, lanes = RUN.encode(run), self._settings.lanes
        for lane in {lane_of_server(bot.id, server_id, spread, lanes) for spread in bot.spreads}:
            topic, partition = self._catalogue.place_of(lane)
            self._producer.send_if_possible(Record(topic, None, value, partition))
