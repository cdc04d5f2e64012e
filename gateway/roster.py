"""The sessions that this node holds, and keeping their summaries in Redis."""

import asyncio
import contextlib
from collections.abc import Iterator
from itertools import islice

import structlog
from redis.exceptions import RedisError

from shardline.gateway.authority import Authority
from shardline.gateway.session import Session
from shardline.gateway.settings import GatewaySettings
from shardline.gateway.summaries import Save, Summaries
from shardline.schemas.codes import CloseCode
from shardline.telemetry import metrics

log = structlog.get_logger()

_SAVES_PER_CALL = 200
_MOST_UNSAVED = 200_000


class Roster:
    def __init__(self, settings: GatewaySettings, summaries: Summaries, authority: Authority):
        self._settings = settings
        self._summaries = summaries
        self._authority = authority
        self._sessions: dict[str, Session] = {}
        self._by_application: dict[int, set[Session]] = {}
        self._unsaved: dict[str, Save] = {}
        self._has_unsaved = asyncio.Event()
        authority.on_application = self._review

    def __iter__(self) -> Iterator[Session]:
        return iter(list(self._sessions.values()))

    @property
    def lease_seconds(self) -> float:
        """How long a summary outlives its last refresh: a killed node leaves a whole window."""
        return self._settings.resume_window + self._settings.checkpoint_interval * 1.25

    def add(self, session: Session) -> None:
        session_id = session.identity.session_id
        earlier = self._sessions.get(session_id)
        if earlier is not None:
            _supersede(earlier)
        self._sessions[session_id] = session
        self._by_application.setdefault(session.application_id, set()).add(session)
        session.lane.holders.add(session)
        metrics.SESSIONS.inc()
        self._review(session.application_id)
        if session.lane.dead:
            session.lose_feed()

    def remove(self, session: Session, *, resumable: bool) -> None:
        siblings = self._by_application.get(session.application_id, set())
        if session not in siblings:
            return
        siblings.remove(session)
        if not siblings:
            del self._by_application[session.application_id]
        session_id = session.identity.session_id
        if self._sessions.get(session_id) is session:
            del self._sessions[session_id]
        session.detach()
        metrics.SESSIONS.dec()
        summary = session.summary if resumable else None
        seconds = self._settings.resume_window if resumable else self.lease_seconds
        self._save_soon(Save(session_id, session.epoch, summary, seconds))

    async def save_now(self, session: Session) -> None:
        """Without Redis the session still runs, and is saved when Redis is back."""
        try:
            await self._summaries.save([self._refresh_of(session)])
        except RedisError:
            self._save_soon(self._refresh_of(session))

    async def refresh(self) -> None:
        """Write each session's summary once an interval, spread over that interval."""
        loop = asyncio.get_running_loop()
        while True:
            start, sessions = loop.time(), list(self._sessions.values())
            interval = self._settings.checkpoint_interval
            for at in range(0, len(sessions), _SAVES_PER_CALL):
                for session in sessions[at : at + _SAVES_PER_CALL]:
                    if self._sessions.get(session.identity.session_id) is session:
                        self._save_soon(self._refresh_of(session))
                share = min(1, (at + _SAVES_PER_CALL) / len(sessions))
                await asyncio.sleep(start + interval * share / 4 - loop.time())
            del sessions
            await asyncio.sleep(start + interval - loop.time())

    async def write_saves(self) -> None:
        while True:
            await self._has_unsaved.wait()
            try:
                await self._write_unsaved()
            except RedisError as error:
                log.warning("cannot save sessions to Redis", error=str(error))
                await asyncio.sleep(1)

    async def finish(self) -> None:
        with contextlib.suppress(RedisError):
            await self._write_unsaved()

    async def _write_unsaved(self) -> None:
        while self._unsaved:
            saves = list(islice(self._unsaved.values(), _SAVES_PER_CALL))
            owned = await self._summaries.save(saves)
            for save, still_ours in zip(saves, owned, strict=True):
                if self._unsaved.get(save.session_id) is save:
                    del self._unsaved[save.session_id]
                session = self._sessions.get(save.session_id)
                if not still_ours and session is not None and session.epoch == save.epoch:
                    _supersede(session)
        self._has_unsaved.clear()

    def _refresh_of(self, session: Session) -> Save:
        return Save(session.identity.session_id, session.epoch, session.summary, self.lease_seconds)

    def _save_soon(self, save: Save) -> None:
        waiting = self._unsaved.get(save.session_id)
        if len(self._unsaved) < _MOST_UNSAVED if waiting is None else waiting.epoch <= save.epoch:
            self._unsaved[save.session_id] = save
            self._has_unsaved.set()

    def _review(self, application_id: int) -> None:
        for session in list(self._by_application.get(application_id, ())):
            if not self._authority.admits(application_id, session.identity.token_generation):
                reason = "the token was reset, or the application suspended"
                session.link.close(CloseCode.AUTHENTICATION_FAILED, reason)


def _supersede(session: Session) -> None:
    session.link.close(CloseCode.UNKNOWN_ERROR, "the session was resumed on another socket")
