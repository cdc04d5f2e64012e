"""How much of the chat service, and of this node's memory, callers may have at once."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from shardline.api.refusals import unavailable


class CrowdedError(Exception):
    """The caller's earlier requests still take all of its slots."""


class Slots:
    """A caller's requests take turns. Its rate limit bounds how many can gather."""

    def __init__(self, each: int, patience: float) -> None:
        self._each = each
        self._patience = patience
        self._turns: dict[str, asyncio.Semaphore] = {}
        self._present: dict[str, int] = {}

    @asynccontextmanager
    async def hold(self, caller: str) -> AsyncIterator[None]:
        before = self._present.get(caller, 0)
        if not before:
            self._turns[caller] = asyncio.Semaphore(self._each)
        turns, self._present[caller] = self._turns[caller], before + 1
        try:
            await (self._wait(turns) if turns.locked() else turns.acquire())
            try:
                yield
            finally:
                turns.release()
        finally:
            self._present[caller] -= 1
            if not self._present[caller]:
                del self._present[caller], self._turns[caller]

    async def _wait(self, turns: asyncio.Semaphore) -> None:
        try:
            async with asyncio.timeout(self._patience):
                await turns.acquire()
        except TimeoutError:
            raise CrowdedError from None


class Uploads:
    """The bytes of the bodies in hand. One caller may have a quarter, so that it stops nobody."""

    def __init__(self, most: int, always: int) -> None:
        self._most = most
        self._always = always
        self._held = 0
        self._by_caller: dict[str, int] = {}

    @contextmanager
    def meter(self, caller: str) -> Iterator[Callable[[int], None]]:
        """Yields what to tell of each chunk. Small bodies are never refused."""
        taken = 0

        def take(size: int) -> None:
            nonlocal taken
            taken += size
            self._held += size
            self._by_caller[caller] = self._by_caller.get(caller, 0) + size
            if taken > self._always:
                if self._by_caller[caller] > max(taken, self._most // 4):
                    raise CrowdedError
                if self._held > self._most:
                    raise unavailable("too many uploads are under way")

        try:
            yield take
        finally:
            self._held -= taken
            if left := self._by_caller.pop(caller, 0) - taken:
                self._by_caller[caller] = left
