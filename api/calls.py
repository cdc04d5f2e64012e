"""What a route is, and what its handler is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardline.api.authority import Authority, Place
from shardline.api.settings import ApiSettings
from shardline.connectors.actions import ActionClient
from shardline.connectors.identify_limits import IdentifyLimits
from shardline.registry.applications import Application
from shardline.registry.store import Registry
from shardline.schemas.shape import Rule


class Services(NamedTuple):
    settings: ApiSettings
    registry: Registry
    authority: Authority
    chat: ActionClient
    identifies: IdentifyLimits


@dataclass(frozen=True, slots=True)
class Call:
    """A request that has passed its route's checks."""

    services: Services
    ids: dict[str, int]
    """From the path."""
    application: Application | None = None
    place: Place | None = None
    """The server or channel in the path. None in a direct message."""
    body: Any = None

    @property
    def bot(self) -> Application:
        assert self.application is not None, "a public route has no caller"
        return self.application


class Route(NamedTuple):
    method: str
    path: str
    """The caller must be `{application_id}`, and be installed in `{guild_id}` or the server of
    `{channel_id}`."""
    bucket: str
    """Routes with one bucket count as one for rate limits."""
    permission: int
    """Needed in that server or channel."""
    body: Rule | None
    handle: Callable[[Call], Awaitable[Any]]
    """Gives the answer's JSON, or raises `RefusalError`."""
    public: bool = False
    """It needs no token."""
