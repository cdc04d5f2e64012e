"""The records of a lane."""

from enum import StrEnum

from msgspec import Struct

from shardline.schemas.framing import Codec


class Effect(StrEnum):
    """What an entry does to a session's view of its server."""

    EVENT = "event"
    OPEN = "open"
    """A GUILD_CREATE: the server's events count from here."""
    SUSPEND = "suspend"
    """The server is unavailable until it opens again."""
    CLOSE = "close"
    """The bot is no longer in the server."""


class Recipient(Struct, frozen=True):
    application_id: int
    generation: int


class Entry(Struct, frozen=True):
    """One view of one event.

    Entries with the same offset and index are views of the same event, best first. A session
    takes the first one that names its application and whose intents it has all declared.
    """

    offset: int
    index: int
    view: int
    time: int
    server_id: int
    effect: Effect
    type: str
    intents: int
    audience: int
    """An index into the run's audiences."""
    payload: bytes
    """JSON. An empty one has its effect and dispatches nothing."""
    session_id: str | None = None
    """The only session that may take it."""
    part: int = 0
    parts: int = 1


class Run(Struct, frozen=True):
    """Entries that came, in this order, from one partition of `commits` or `invocations`."""

    source_topic: str
    source_partition: int
    audiences: list[tuple[Recipient, ...]]
    entries: list[Entry]


RUN = Codec("run", Run)
