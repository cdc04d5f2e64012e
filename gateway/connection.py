"""One bot's socket: the aiohttp shell around the protocol."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any

import structlog
from aiohttp import WebSocketError, WSMsgType, web

from shardline.connectors.addresses import client_address
from shardline.gateway.admission import Admission, RefusedError
from shardline.gateway.chunks import MemberChunks
from shardline.gateway.commands import (
    Heartbeat,
    Identify,
    Presence,
    ProtocolError,
    RequestMembers,
    Resume,
)
from shardline.gateway.link import Link
from shardline.gateway.lobby import Lobby
from shardline.gateway.presence import Presences
from shardline.gateway.protocol import HEARTBEAT_ACK, RECONNECT, Handshake, Protocol, read_query
from shardline.gateway.roster import Roster
from shardline.gateway.session import Session
from shardline.gateway.settings import GatewaySettings
from shardline.gateway.throttle import FLEET_RATE
from shardline.gateway.wire import new_encoder, pong_frame
from shardline.schemas.codes import CloseCode
from shardline.schemas.limits import CLIENT_FRAME_BYTES
from shardline.telemetry import metrics
from shardline.topics.tail import ExpiredError, ReadError

log = structlog.get_logger()

_ENDS_SESSION = (1000, 1001)
_MOST_WAITING_REQUESTS = 1000
# Resumes wake together, and more would make a turn of the loop outlast the stores' deadlines.
_RESUMES_AT_ONCE = 1000
_LINGER_SECONDS = 1
_SLOW_GOODBYE_SECONDS = 60


@dataclass
class Node:
    """What all the sockets of one process share."""

    settings: GatewaySettings
    admission: Admission
    roster: Roster
    chunks: MemberChunks
    presences: Presences
    lobby: Lobby
    links: set[Link] = field(default_factory=set)
    resuming: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_RESUMES_AT_ONCE))


class _ReadOnlySocket(web.WebSocketResponse):
    async def close(self, **_why: Any) -> bool:
        """`Link` closes. aiohttp would use codes that Discord's libraries do not expect."""
        return True


async def serve_socket(node: Node, request: web.Request) -> web.StreamResponse:
    socket = _ReadOnlySocket(
        autoclose=False, autoping=False, compress=False, max_msg_size=CLIENT_FRAME_BYTES + 1
    )
    if not socket.can_prepare(request):
        return web.Response(status=426, text="This is the gateway. Connect with a WebSocket.\n")
    try:
        writer = await socket.prepare(request)
    except ConnectionError:  # the bot gave up waiting
        return web.Response(status=400)
    if request.transport is not None:
        await _Connection(node, request, Link(request.transport, writer)).run(socket)
    return socket


class _Connection:
    __slots__ = (
        "_address",
        "_checks_at",
        "_link",
        "_loop",
        "_node",
        "_protocol",
        "_query",
        "_requests",
        "_serving",
        "_session",
        "_tasks",
        "_timer",
    )

    def __init__(self, node: Node, request: web.Request, link: Link) -> None:
        limits = node.settings
        self._node = node
        self._link = link
        self._query = request.query
        forwarded = request.headers.getall("X-Forwarded-For", ())
        self._address = client_address(request.remote, forwarded, limits.trusted_proxies)
        self._loop = asyncio.get_running_loop()
        self._protocol = Protocol(
            self._loop.time(),
            limits.heartbeat_interval,
            limits.identify_timeout,
            limits.frames_per_minute,
        )
        self._session: Session | None = None
        self._requests: deque[RequestMembers | Presence] = deque()
        self._serving = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._checks_at = self._protocol.deadline
        self._timer = self._loop.call_at(self._checks_at, self._check_time)

    async def run(self, socket: web.WebSocketResponse) -> None:
        link, peer_code = self._link, None
        link.on_close = self._end
        self._node.links.add(link)
        try:
            handshake = self._greet()
            peer_code = await self._read(socket, handshake)
        finally:
            # If we closed first the session has already left, whatever code the bot answers with.
            if self._session is not None and peer_code in _ENDS_SESSION:
                self._session.ended = True
            self._end(peer_code, "connection lost" if peer_code is None else "closed by the bot")
            self._node.links.discard(link)
            link.finish(peer_code)

    def _greet(self) -> Handshake:
        try:
            handshake = read_query(self._query)
        except ProtocolError as error:
            self._link.close(error.code, str(error))
            return Handshake(10, None)
        shared = self._node.settings.compression == "shared"
        self._link.encoder = new_encoder(handshake.compress, shared=shared)
        self._link.send(self._protocol.hello())
        self._node.lobby.enter(self._link, self._address)
        return handshake

    async def _read(self, socket: web.WebSocketResponse, handshake: Handshake) -> int | None:
        """Until the socket ends. Gives the code that the bot closed it with, if it did."""
        link, ignored = self._link, 0
        while True:
            message = await socket.receive()
            if message.type is WSMsgType.CLOSE:
                return int(message.data)
            if message.type is WSMsgType.ERROR and isinstance(message.data, WebSocketError):
                link.close(CloseCode.DECODE_ERROR, "the frame is too large or is not well formed")
                # Closing with input unread resets the connection, and the code would be lost.
                await asyncio.sleep(_LINGER_SECONDS)
            if message.type in (WSMsgType.ERROR, WSMsgType.CLOSING, WSMsgType.CLOSED):
                return None
            if link.closed:
                ignored += 1
                if ignored > 10 * self._node.settings.frames_per_minute:
                    return None
                continue
            try:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    self._obey(message.data, handshake)
                else:
                    self._protocol.count_frame(self._loop.time())
                    if message.type is WSMsgType.PING:
                        link.write(pong_frame(bytes(message.data)))
            except ProtocolError as error:
                link.close(error.code, str(error))

    def _obey(self, frame: bytes | str, handshake: Handshake) -> None:
        command = self._protocol.receive(frame, self._loop.time())
        if isinstance(command, Heartbeat):
            self._link.send(HEARTBEAT_ACK)
            if self._session is not None and command.sequence is not None:
                self._session.acknowledge(command.sequence)
        elif isinstance(command, Identify):
            self._node.lobby.note_request(self._link)
            self._spawn(self._identify(command, handshake.version))
        elif isinstance(command, Resume):
            self._node.lobby.note_request(self._link)
            self._spawn(self._resume(command))
        elif isinstance(command, RequestMembers | Presence):
            self._enqueue(command)

    async def _identify(self, command: Identify, version: int) -> None:
        admission = self._node.admission
        try:
            session, ready = await admission.identify(command, self._link, version, self._address)
        except RefusedError as refusal:
            metrics.IDENTIFIES.labels(str(refusal)).inc()
            # Closing the socket of one who only waited would bring it back at a higher cost.
            self._refuse(blameless=str(refusal) == FLEET_RATE)
            return
        metrics.IDENTIFIES.labels("ready").inc()
        self._begin(session)
        session.say("READY", ready)
        if command.presence is not None:
            self._node.presences.update(session.application_id, command.presence)
        await self._follow(session, session.catch_up())
        if admission.is_stray(session.identity):
            # Only after an identify, so a library that ignores `resume_gateway_url` moves once.
            await asyncio.sleep(self._node.settings.stray_seconds)
            self._link.send(RECONNECT)

    async def _resume(self, command: Resume) -> None:
        try:
            async with self._node.resuming:
                session, end = await self._node.admission.resume(command, self._link)
        except RefusedError as refusal:
            metrics.RESUMES.labels(str(refusal)).inc()
            self._refuse()
            if command.session_id is not None and command.sequence is None:
                self._link.close(CloseCode.INVALID_SEQUENCE, "d.seq must be a sequence number")
            return
        metrics.RESUMES.labels("resumed").inc()
        self._begin(session)
        await self._follow(session, session.catch_up(end, "RESUMED"))

    async def _follow(self, session: Session, catching_up: Coroutine[Any, Any, None]) -> None:
        try:
            async with asyncio.timeout(self._node.settings.replay_limit):
                await catching_up
        except ReadError:
            session.lose_feed()
        except TimeoutError:
            self._link.close(CloseCode.UNKNOWN_ERROR, "the replay took too long: read faster")
        except ExpiredError:
            self._node.admission.activity.lost(session.identity, "expired")
            session.end(CloseCode.SESSION_TIMED_OUT, "the events to replay have expired")

    def _begin(self, session: Session) -> None:
        if self._link.closed:  # Redis's client can swallow the cancellation that said so
            raise asyncio.CancelledError
        self._session = session
        self._node.lobby.leave(self._link)
        self._link.goodbye_seconds = _SLOW_GOODBYE_SECONDS
        self._node.roster.add(session)
        self._serve_soon()

    def _refuse(self, *, blameless: bool = False) -> None:
        self._node.lobby.note_refusal(self._link)
        self._requests.clear()
        self._link.send(self._protocol.refuse_session(self._loop.time(), blameless=blameless))
        if self._protocol.deadline < self._checks_at:
            self._timer.cancel()
            self._check_time()

    def _enqueue(self, request: RequestMembers | Presence) -> None:
        """Requests are served one at a time, which bounds what a socket can ask of the chat."""
        if len(self._requests) >= _MOST_WAITING_REQUESTS:
            raise ProtocolError(CloseCode.RATE_LIMITED, "too many requests are unanswered")
        self._requests.append(request)
        self._serve_soon()

    def _serve_soon(self) -> None:
        if self._requests and self._session is not None and not self._serving:
            self._serving = True
            self._spawn(self._serve(self._session))

    async def _serve(self, session: Session) -> None:
        while self._requests:
            request = self._requests.popleft()
            if isinstance(request, Presence):
                self._node.presences.update(session.application_id, request)
            else:
                await self._node.chunks.answer(session, request)
        self._serving = False

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, ProtocolError):
            self._link.close(error.code, str(error))
        elif error is not None:
            log.error("a session failed", exc_info=error)
            self._link.close(CloseCode.UNKNOWN_ERROR, "something went wrong here: resume")

    def _check_time(self) -> None:
        try:
            self._protocol.check_time(self._loop.time())
        except ProtocolError as error:
            self._link.close(error.code, str(error))
        else:
            self._checks_at = self._protocol.deadline + 0.01
            self._timer = self._loop.call_at(self._checks_at, self._check_time)

    def _end(self, code: int | None, reason: str) -> None:
        self._node.lobby.leave(self._link)
        self._timer.cancel()
        self._requests.clear()
        for task in self._tasks:
            task.cancel()
        session, self._session = self._session, None
        if session is not None:
            self._node.roster.remove(session, code, reason)
