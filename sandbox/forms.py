"""The shapes of the request bodies that the sandbox's APIs take."""

from typing import Any

from shardline.schemas.ids import parse_id
from shardline.schemas.limits import (
    CONTENT_CHARACTERS,
    EMBEDS_PER_MESSAGE,
    MEMBERS_PER_CHUNK,
    MEMBERS_PER_QUERY,
    OVERWRITES_PER_CHANNEL,
)
from shardline.schemas.objects import (
    FALSE,
    ID,
    IDS,
    OBJECT,
    OVERWRITE,
    PARTIAL_EMOJI,
    STATUSES,
    USER,
    ZERO,
)
from shardline.schemas.shape import (
    MisfitError,
    Rule,
    Shape,
    bits,
    boolean,
    default,
    integer,
    many,
    one_of,
    optional,
    required,
    snowflake,
    text,
)

JOINS_PER_REQUEST = 10_000
MESSAGES_PER_PAGE = 1000


def between(least: int, most: int) -> Rule:
    def check(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise MisfitError(f"expected a whole number from {least:,} to {most:,}")
        return value

    return check


def cursor(value: Any) -> int:
    """An id to start after, or 0 for the beginning."""
    return 0 if value in (0, "0") else number(value)


def number(value: Any) -> int:
    return int(snowflake(value))


def _up_to(most: int) -> Rule:
    def check(value: Any) -> str:
        if len(text(value)) > most:
            raise MisfitError(f"has {len(value):,} characters, and the limit is {most:,}")
        return str(value)

    return check


def _name(most: int) -> Rule:
    def check(value: Any) -> str:
        if not _up_to(most)(value).strip():
            raise MisfitError("is empty")
        return str(value)

    return check


def _page_size(written: str) -> Any:
    return between(1, MESSAGES_PER_PAGE)(parse_id(written))


_POLL_MEDIA = Shape(text=optional(text), emoji=optional(PARTIAL_EMOJI))

DRAFT = Shape(
    content=default(_up_to(CONTENT_CHARACTERS), ""),
    tts=optional(boolean),
    flags=optional(integer),
    nonce=optional(lambda nonce: nonce if type(nonce) is int else text(nonce)),
    embeds=optional(many(Shape(type=optional(text)), EMBEDS_PER_MESSAGE)),
    components=optional(many(OBJECT)),
    allowed_mentions=optional(
        Shape(
            parse=default(many(one_of(("users", "roles", "everyone"))), ()),
            users=IDS,
            roles=IDS,
            replied_user=FALSE,
        )
    ),
    message_reference=optional(Shape(type=ZERO, message_id=ID, channel_id=optional(snowflake))),
    poll=optional(
        Shape(
            question=required(_POLL_MEDIA),
            answers=required(many(Shape(poll_media=required(_POLL_MEDIA)), 10)),
            duration=default(between(1, 32 * 24), 24),
            allow_multiselect=FALSE,
        )
    ),
)
MEMBER_SEARCH = Shape(
    after=default(cursor, 0),
    limit=default(between(1, MEMBERS_PER_CHUNK), MEMBERS_PER_CHUNK),
    query=default(text, None),
    user_ids=default(many(number, MEMBERS_PER_QUERY), None),
    presences=FALSE,
)
BOT = Shape(user=required(USER), permissions=required(bits))
PRESENCE = Shape(
    status=required(one_of((*STATUSES, "invisible"))),
    activities=default(
        many(Shape(name=required(text), type=ZERO, application_id=optional(snowflake))), ()
    ),
)

PERSON = Shape(username=required(_name(32)))
SERVER = Shape(name=required(_name(100)), owner_id=required(number), id=default(number, None))
CHANNEL = Shape(
    name=required(_name(100)),
    permission_overwrites=default(many(OVERWRITE, OVERWRITES_PER_CHANNEL), ()),
)
JOINS = Shape(
    user_ids=optional(many(number, JOINS_PER_REQUEST)),
    count=optional(between(1, JOINS_PER_REQUEST)),
)
DIRECT_CHANNEL = Shape(user_id=required(number), bot_id=required(number))
PERSONS_DRAFT = Shape(DRAFT, user_id=required(number))
MESSAGE_PAGE = Shape(after=default(cursor, 0), limit=default(_page_size, MESSAGES_PER_PAGE))
