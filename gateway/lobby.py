"""Bounds on sockets that have not shown a token yet."""

from collections import Counter

from shardline.gateway.link import Link
from shardline.schemas.codes import CloseCode
from shardline.telemetry import metrics


class Lobby:
    """A full lobby still sends HELLO before it closes: libraries crash on a refused upgrade."""

    def __init__(self, most: int, most_per_address: int) -> None:
        self._most = most
        self._most_per_address = most_per_address
        self._addresses: dict[Link, str] = {}
        self._by_address: Counter[str] = Counter()
        self._silent: dict[Link, None] = {}

    def enter(self, link: Link, address: str) -> None:
        if self._by_address[address] >= self._most_per_address:
            link.close(CloseCode.UNKNOWN_ERROR, "too many of your sockets have not identified")
            return
        if len(self._addresses) >= self._most:
            # Sockets that say nothing must not keep out a bot that has come to resume.
            longest_silent = next(iter(self._silent), link)
            self.leave(longest_silent)
            longest_silent.close(CloseCode.UNKNOWN_ERROR, "too many sockets wait here: try again")
            if longest_silent is link:
                return
        self._addresses[link] = address
        self._by_address[address] += 1
        self._silent[link] = None
        metrics.UNIDENTIFIED.inc()

    def note_request(self, link: Link) -> None:
        self._silent.pop(link, None)

    def note_refusal(self, link: Link) -> None:
        if link in self._addresses:
            self._silent[link] = None

    def leave(self, link: Link) -> None:
        address = self._addresses.pop(link, None)
        if address is not None:
            self._silent.pop(link, None)
            self._by_address[address] -= 1
            if not self._by_address[address]:
                del self._by_address[address]
            metrics.UNIDENTIFIED.dec()
