"""The values of `registry`, `invocations`, `activity`, `audit` and `dead-letters`."""

from msgspec import Struct

from shardline.schemas.framing import Codec


class PublicApplication(Struct, frozen=True):
    id: int
    name: str
    approved_intents: int
    token_generation: int
    spread: int = 1
    suspended: bool = False
    spreads: tuple[int, ...] = (1,)
    """Every spread that is still written for, `spread` included."""


class PublicInstallation(Struct, frozen=True):
    application_id: int
    server_id: int
    active: bool
    permissions: int
    generation: int
    floor: int
    """Events written under a lower generation are withheld, buffered ones included."""


class RegistryEntry(Struct, frozen=True):
    """One entity of the registry. Readers keep the highest version of each key."""

    version: int
    application: PublicApplication | None = None
    installation: PublicInstallation | None = None

    @property
    def key(self) -> bytes:
        if self.application is not None:
            return f"application/{self.application.id}".encode()
        assert self.installation is not None
        place = self.installation
        return f"installation/{place.application_id}/{place.server_id}".encode()


class Invocation(Struct, frozen=True):
    id: int
    server_id: int
    application_id: int
    channel_id: int
    user_id: int
    type: int
    time: int
    data: str


class Activity(Struct, frozen=True):
    application_id: int
    time: int
    kind: str
    node: str = ""
    session_id: str | None = None
    code: int | None = None
    count: int | None = None
    duration_ms: int | None = None
    detail: str = ""


class AuditEntry(Struct, frozen=True):
    id: int
    time: int
    actor: str
    action: str
    application_id: int
    server_id: int | None = None
    detail: str = "{}"


class DeadLetter(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    time: int
    reason: str
    detail: str
    server_id: int | None
    type: str | None
    size: int
    value: bytes


REGISTRY = Codec("registry", RegistryEntry)
INVOCATION = Codec("invocation", Invocation)
ACTIVITY = Codec("activity", Activity)
AUDIT = Codec("audit", AuditEntry)
DEAD_LETTER = Codec("dead_letter", DeadLetter)
