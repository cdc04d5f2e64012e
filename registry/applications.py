"""Applications and their tokens. An application's id is also its bot's user id."""

import unicodedata
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Connection, insert, select, update

from shardline.registry.tables import APPLICATIONS
from shardline.registry.tokens import TokenHash
from shardline.registry.work import NO_SERVER, Publish, audited, enqueue
from shardline.schemas.faults import ShardlineError
from shardline.schemas.flags import ALL_INTENTS, PRIVILEGED_INTENTS, Intent
from shardline.schemas.ids import parse_id
from shardline.schemas.json_text import Payload
from shardline.schemas.records import AuditEntry, PublicApplication, RegistryEntry

NAME_CHARACTERS = 32

_FLAG_OF_INTENT = {
    Intent.GUILD_PRESENCES: 1 << 12,
    Intent.GUILD_MEMBERS: 1 << 14,
    Intent.MESSAGE_CONTENT: 1 << 18,
}
# Controls, lone surrogates and line breaks.
_UNPRINTABLE = ("Cc", "Cs", "Zl", "Zp")


class UnknownApplicationError(ShardlineError):
    def __init__(self, application_id: int) -> None:
        super().__init__(f"there is no application {application_id}")


class Application(Struct, frozen=True):
    id: int
    name: str
    approved_intents: int = 0
    """Only privileged intents need approval, and only they are here."""
    token_generation: int = 1
    spread: int = 1
    suspended: bool = False

    @property
    def flags(self) -> int:
        """Discord's application flags."""
        return sum(flag for bit, flag in _FLAG_OF_INTENT.items() if self.approved_intents & bit)

    def public_user(self) -> Payload:
        """The bot's user as others see it."""
        return {
            "id": str(self.id),
            "username": self.name,
            "discriminator": "0",
            "global_name": None,
            "avatar": None,
            "bot": True,
            "public_flags": 0,
            "flags": 0,
            "primary_guild": None,
        }

    def user_payload(self) -> Payload:
        """The bot's user as it sees itself."""
        return self.public_user() | {"mfa_enabled": False, "verified": True, "locale": "en-US"}


_COLUMNS = [APPLICATIONS.c[name] for name in Application.__struct_fields__]


def checked_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= NAME_CHARACTERS:
        raise ShardlineError(f"an application's name has 1 to {NAME_CHARACTERS} characters")
    if any(unicodedata.category(character) in _UNPRINTABLE for character in name):
        raise ShardlineError("an application's name is one line of printable text")
    return name


def checked_intents(intents: int) -> int:
    if intents & ~ALL_INTENTS:
        raise ShardlineError(f"{intents} has bits that are not intents")
    return int(intents)


def find(db: Connection, application_id: int) -> Application | None:
    if parse_id(application_id) is None:
        return None
    row = db.execute(select(*_COLUMNS).where(APPLICATIONS.c.id == application_id)).first()
    return None if row is None else Application(*row)


def find_all(db: Connection) -> list[Application]:
    return [Application(*row) for row in db.execute(select(*_COLUMNS).order_by(APPLICATIONS.c.id))]


def find_with_hash(db: Connection, application_id: int) -> tuple[Application, TokenHash] | None:
    query = select(*_COLUMNS, APPLICATIONS.c.token_salt, APPLICATIONS.c.token_digest)
    row = db.execute(query.where(APPLICATIONS.c.id == application_id)).first()
    return None if row is None else (Application(*row[:-2]), TokenHash(*row[-2:]))


def lock(db: Connection, application_id: int) -> Application:
    """Every change to an application or its installations starts here, which orders them."""
    query = select(*_COLUMNS).where(APPLICATIONS.c.id == application_id).with_for_update()
    row = db.execute(query).first() if parse_id(application_id) else None
    if row is None:
        raise UnknownApplicationError(application_id)
    return Application(*row)


def create(db: Connection, application: Application, token: TokenHash, actor: str) -> None:
    db.execute(
        insert(APPLICATIONS).values(
            **structs.asdict(application),
            declared_intents=0,
            token_salt=token.salt,
            token_digest=token.digest,
            version=0,
        )
    )
    detail: dict[str, Any] = {"name": application.name, "intents": application.approved_intents}
    _save(db, application, audited(actor, "application.create", application.id, **detail))


def reset_token(db: Connection, application_id: int, token: TokenHash, actor: str) -> None:
    before = lock(db, application_id)
    after = structs.replace(before, token_generation=before.token_generation + 1)
    audit = audited(actor, "token.reset", after.id, generation=after.token_generation)
    _save(db, after, audit, token_salt=token.salt, token_digest=token.digest)


def approve(db: Connection, before: Application, intents: int, actor: str) -> Application:
    after = structs.replace(before, approved_intents=intents & PRIVILEGED_INTENTS)
    if after != before:
        detail: dict[str, Any] = {
            "before": before.approved_intents,
            "after": after.approved_intents,
        }
        _save(db, after, audited(actor, "intents.approve", after.id, **detail))
    return after


def declared_intents(db: Connection, application_id: int) -> int:
    query = select(APPLICATIONS.c.declared_intents).where(APPLICATIONS.c.id == application_id)
    declared: int | None = db.scalar(query) if parse_id(application_id) else None
    if declared is None:
        raise UnknownApplicationError(application_id)
    return declared


def declare(db: Connection, application_id: int, intents: int) -> None:
    db.execute(
        update(APPLICATIONS)
        .where(APPLICATIONS.c.id == application_id)
        .values(declared_intents=APPLICATIONS.c.declared_intents.bitwise_or(intents))
    )


def _save(db: Connection, application: Application, audit: AuditEntry, **private: bytes) -> None:
    fields = structs.asdict(application)
    public = PublicApplication(**fields)
    del fields["id"]
    version = db.execute(
        update(APPLICATIONS)
        .where(APPLICATIONS.c.id == application.id)
        .values(**fields, **private, version=APPLICATIONS.c.version + 1)
        .returning(APPLICATIONS.c.version)
    ).scalar_one()
    enqueue(db, application.id, [(NO_SERVER, Publish(RegistryEntry(version, public), audit))])
