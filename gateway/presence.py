"""Op 3: passing a bot's status on to the chat service, which commits it for others to see."""

import asyncio
import contextlib
from collections import deque

import msgspec

from shardline.connectors.actions import ActionClient, ChatRefusedError, ChatUnavailableError
from shardline.gateway.commands import Presence

_UPDATES, _PERIOD_SECONDS = 5, 20.0
_CALLS_AT_ONCE = 4


class Presences:
    """Five updates in 20 s for each bot. Past that, only its newest is kept, and sent later."""

    def __init__(self, chat: ActionClient) -> None:
        self._chat = chat
        self._newest: dict[int, Presence] = {}
        self._due: asyncio.Queue[int] = asyncio.Queue()
        self._used: dict[int, int] = {}
        self._periods: deque[tuple[float, int]] = deque()

    def update(self, bot: int, presence: Presence) -> None:
        waiting = bot in self._newest
        self._newest[bot] = presence
        if not waiting and self._used.get(bot, 0) < _UPDATES:
            self._schedule(bot)

    async def run(self) -> None:
        await asyncio.gather(self._renew(), *(self._forward() for _ in range(_CALLS_AT_ONCE)))

    def _schedule(self, bot: int) -> None:
        if bot not in self._used:
            self._periods.append((asyncio.get_running_loop().time() + _PERIOD_SECONDS, bot))
        self._used[bot] = self._used.get(bot, 0) + 1
        self._due.put_nowait(bot)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(1)
            while self._periods and self._periods[0][0] <= asyncio.get_running_loop().time():
                _, bot = self._periods.popleft()
                if self._used.pop(bot) == _UPDATES and bot in self._newest:
                    self._schedule(bot)

    async def _forward(self) -> None:
        while True:
            bot = await self._due.get()
            presence = self._newest.pop(bot, None)
            # A status is not worth a retry, and a chat service need not show one at all.
            with contextlib.suppress(ChatRefusedError, ChatUnavailableError):
                if presence is not None:
                    await self._chat.set_presence(bot, msgspec.to_builtins(presence))
