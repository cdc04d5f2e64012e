"""Counting what is under way, so that no one party takes it all."""

from collections import Counter

from shardline.connectors.egress import Failure, FetchError


class Bound:
    def __init__(self, what: str, total: int, each: int) -> None:
        self._what = what
        self._left = total
        self._each = each
        self._held: Counter[str] = Counter()

    def take(self, party: str) -> None:
        """Never waits. Raises `FetchError`."""
        if self._held[party] >= self._each:
            raise FetchError(Failure.BUSY, f"too many {self._what} are under way for this endpoint")
        if not self._left:
            raise FetchError(Failure.BUSY, f"the platform's egress has too many {self._what}")
        self._left -= 1
        self._held[party] += 1

    def give_back(self, party: str) -> None:
        self._left += 1
        self._held[party] -= 1
        if not self._held[party]:
            del self._held[party]
