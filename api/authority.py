"""What a bot may do at this moment: the replica's view of a server, within the registry's grant."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from shardline.api.refusals import RefusalError, no_access, unavailable
from shardline.entitlement.permissions import bot_permissions, is_served
from shardline.registry.grants import Installation, Status, common_permissions
from shardline.registry.store import Registry
from shardline.schemas.codes import ErrorCode
from shardline.schemas.ids import created_ms, now_ms
from shardline.schemas.state import Channel, ServerState, Standing
from shardline.topics.replica import StateReplica

_POLL_SECONDS = 0.01
_NEW_CHANNEL_MS = 60_000


class Place(NamedTuple):
    """A server or one of its channels, and what the calling bot holds there."""

    state: ServerState
    channel: Channel | None
    permissions: int


class Authority:
    """An event reaches a bot just before its change reaches `state`, so a bot that answers at
    once can be ahead of the replica. Such a call waits, for `patience` seconds at most.
    """

    def __init__(self, registry: Registry, replica: StateReplica, patience: float) -> None:
        self._registry = registry
        self._replica = replica
        self._patience = patience

    async def in_server(self, bot_id: int, server_id: int) -> Place:
        """Raises `RefusalError` unless the bot is installed there."""
        state = await self._granted(bot_id, server_id)
        if state is None:
            raise RefusalError(HTTPStatus.NOT_FOUND, ErrorCode.UNKNOWN_GUILD, "Unknown Guild")
        return Place(state, None, bot_permissions(state, bot_id, None, now_ms()))

    async def in_channel(self, bot_id: int, channel_id: int) -> Place | None:
        """None for a channel of no known server. Raises `RefusalError` for another's server."""
        found = self._replica.server_of_channel(channel_id)
        if found is None:
            return None
        state = await self._granted(bot_id, found.id)
        if state is None:
            raise no_access("the bot is not installed in this channel's server")
        channel = state.channels.get(channel_id)
        if channel is None:
            raise RefusalError(HTTPStatus.NOT_FOUND, ErrorCode.UNKNOWN_CHANNEL, "Unknown Channel")
        return Place(state, channel, bot_permissions(state, bot_id, channel, now_ms()))

    async def channel_appears(self, channel_id: int) -> bool:
        """Whether the replica learns of a channel. It waits only for one that is new."""

        def known() -> bool:
            return self._replica.server_of_channel(channel_id) is not None

        if abs(now_ms() - created_ms(channel_id)) < _NEW_CHANNEL_MS:
            await self._wait(known)
        return known()

    async def _granted(self, bot_id: int, server_id: int) -> ServerState | None:
        """The server as it stands for this bot, or None if the bot has no grant there.

        Either side may be the first to learn of a loss, so the bot gets what both allow.
        """
        row = await self._registry.installation(bot_id, server_id)
        if row is not None and self._is_behind(row):
            awaited = row
            await self._wait(lambda: not self._is_behind(awaited))
            row = await self._registry.installation(bot_id, server_id)
        if row is None or not row.live:
            return None
        state = self._replica.server(server_id)
        held = state.installations.get(bot_id)
        if held is None or held.since != row.since:
            if row.status is Status.ACTIVE:
                raise unavailable("the installation has not taken effect yet")
            return None
        if held.active and state.server.standing is not Standing.READY:
            raise unavailable("the server waits for a snapshot from the chat service")
        if not is_served(state, bot_id):
            return None
        both = common_permissions(held.permissions, row.permissions)
        return replace(state, installations={bot_id: replace(held, permissions=both)})

    def _is_behind(self, row: Installation) -> bool:
        """Whether a grant that the registry has made is still on its way to the replica."""
        if not row.live or row.joined_at is None:
            return False
        state = self._replica.server(row.server_id)
        held = state.installations.get(row.application_id)
        if held is None or held.since < row.since:
            return True
        gains = common_permissions(row.permissions, held.permissions) != row.permissions
        widens = gains and row.status is Status.ACTIVE
        return held.active and (widens or not is_served(state, row.application_id))

    async def _wait(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + self._patience
        while not done() and time.monotonic() < deadline:  # noqa: ASYNC110 - rare and brief
            await asyncio.sleep(_POLL_SECONDS)
