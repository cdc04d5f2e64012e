"""What a bot may put in a request, with Discord's limits. Other fields are dropped."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from shardline.api.refusals import FieldError, RefusalError, not_supported
from shardline.schemas.codes import ErrorCode
from shardline.schemas.json_text import Payload
from shardline.schemas.limits import CONTENT_CHARACTERS, EMBED_CHARACTERS, EMBEDS_PER_MESSAGE
from shardline.schemas.shape import (
    MisfitError,
    Rule,
    Shape,
    boolean,
    default,
    integer,
    many,
    one_of,
    optional,
    required,
    snowflake,
    text,
    timestamp,
)

MENTION_IDS = 100

_WEB_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_ZONE = re.compile(r"(Z|[+-]\d\d(:?\d\d)?)$")
# SUPPRESS_EMBEDS and SUPPRESS_NOTIFICATIONS. The others are the chat service's to set.
_SETTABLE_FLAGS = 1 << 2 | 1 << 12
_FORWARD = 1
_UNSUPPORTED = {
    "attachments": "File uploads",
    "components": "Message components",
    "sticker_ids": "Stickers",
    "shared_client_theme": "Shared themes",
}


class _Form(Shape):
    """Keeps only the fields that it names."""

    def __call__(self, value: Any) -> Payload:
        if type(value) is dict:
            # discordgo writes an unset string as "".
            value = {name: value[name] for name in self.fields if value.get(name, "") != ""}
        return super().__call__(value)


def _string(most: int) -> Rule:
    def check(value: Any) -> str:
        if len(text(value)) > most:
            raise FieldError("BASE_TYPE_MAX_LENGTH", f"Must be {most} or fewer in length.")
        return str(value)

    return check


def _array(rule: Rule, most: int, least: int = 0) -> Rule:
    def check(value: Any) -> Any:
        if type(value) is list and len(value) > most:
            raise FieldError("BASE_TYPE_MAX_LENGTH", f"Must be {most} or fewer in length.")
        if type(value) is list and len(value) < least:
            raise FieldError("BASE_TYPE_MIN_LENGTH", f"Must be {least} or more in length.")
        return many(rule)(value)

    return check


def _number(least: int, most: int) -> Rule:
    def check(value: Any) -> int:
        if type(value) is float and value.is_integer():  # discord.py sends a poll's hours so
            value = int(value)
        if type(value) is not int:
            raise FieldError("NUMBER_TYPE_COERCE", "expected a whole number")
        if not least <= value <= most:
            code = "NUMBER_TYPE_MIN" if value < least else "NUMBER_TYPE_MAX"
            raise FieldError(code, f"expected a number from {least} to {most}")
        return value

    return check


def _url(value: Any) -> str:
    if not _WEB_URL.fullmatch(_string(2048)(value)):
        raise FieldError("URL_TYPE_INVALID_URL", "expected an http or https URL")
    return str(value)


def _time(value: Any) -> str:
    """Discord takes a time without a zone for UTC."""
    return timestamp(value if _ZONE.search(_string(64)(value)) else f"{value}Z")


def _nonce(value: Any) -> Any:
    return _number(-(2**63), 2**63 - 1)(value) if type(value) is int else _string(25)(value)


_URL = optional(_url)
_PICTURE = _Form(url=_URL)
_EMBED = _Form(
    title=optional(_string(256)),
    description=optional(_string(4096)),
    url=_URL,
    timestamp=optional(_time),
    color=optional(_number(0, 0xFFFFFF)),
    footer=optional(_Form(text=optional(_string(2048)), icon_url=_URL)),
    image=optional(_PICTURE),
    thumbnail=optional(_PICTURE),
    author=optional(_Form(name=optional(_string(256)), url=_URL, icon_url=_URL)),
    fields=optional(
        _array(
            _Form(
                name=default(_string(256), ""),
                value=default(_string(1024), ""),
                inline=default(boolean, False),
            ),
            25,
        )
    ),
)
_NEEDED_IN_PART = {"footer": "text", "author": "name", "image": "url", "thumbnail": "url"}


def _embed(value: Any) -> Payload:
    embed = _EMBED(value)
    for part, needed in _NEEDED_IN_PART.items():
        # Strict libraries cannot parse a part without it, and they receive this message too.
        if needed not in embed.get(part, ()):
            embed.pop(part, None)
    if not any(embed.get(name) for name in ("title", "description", "fields", *_NEEDED_IN_PART)):
        raise MisfitError("is required").within("description")
    return {"type": "rich"} | embed


def _embeds(value: Any) -> Any:
    embeds = _array(_embed, EMBEDS_PER_MESSAGE)(value)
    if sum(len(piece) for embed in embeds for piece in _texts(embed)) > EMBED_CHARACTERS:
        reason = f"Embed size exceeds maximum size of {EMBED_CHARACTERS}"
        raise FieldError("MAX_EMBED_SIZE_EXCEEDED", reason)
    return embeds


def _texts(embed: Payload) -> Iterator[str]:
    yield embed.get("title", "")
    yield embed.get("description", "")
    yield embed.get("footer", {}).get("text", "")
    yield embed.get("author", {}).get("name", "")
    for field in embed.get("fields", ()):
        yield field["name"] + field["value"]


_MENTIONS = _Form(
    parse=default(_array(one_of(("users", "roles", "everyone")), MENTION_IDS), ()),
    users=default(_array(snowflake, MENTION_IDS), ()),
    roles=default(_array(snowflake, MENTION_IDS), ()),
    replied_user=default(boolean, False),
)


def _mentions(value: Any) -> Payload:
    allowed = _MENTIONS(value)
    for kind in ("users", "roles"):
        if kind in allowed["parse"] and allowed[kind]:
            reason = f'parse: ["{kind}"] and {kind}: [ids] exclude each other'
            raise FieldError("MESSAGE_ALLOWED_MENTIONS_PARSE_EXCLUSIVE", reason)
    return allowed


_EMOJI = _Form(id=optional(snowflake), name=optional(_string(32)))
_POLL = _Form(
    question=required(_Form(text=required(_string(300)))),
    answers=required(
        _array(
            _Form(poll_media=required(_Form(text=required(_string(55)), emoji=optional(_EMOJI)))),
            10,
            1,
        )
    ),
    duration=default(_number(1, 32 * 24), 24),
    allow_multiselect=default(boolean, False),
    layout_type=default(one_of((1,)), 1),
)

_MESSAGE = _Form(
    content=default(_string(CONTENT_CHARACTERS), ""),
    tts=default(boolean, False),
    nonce=optional(_nonce),
    enforce_nonce=default(boolean, False),
    flags=default(lambda flags: integer(flags) & _SETTABLE_FLAGS, 0),
    embeds=default(_embeds, ()),
    poll=optional(_POLL),
    allowed_mentions=optional(_mentions),
    message_reference=optional(
        _Form(
            type=default(one_of((0, _FORWARD)), 0),
            message_id=required(snowflake),
            channel_id=optional(snowflake),
            fail_if_not_exists=default(boolean, True),
        )
    ),
)


def new_message(value: Any) -> Payload:
    """Raises `MisfitError` or `RefusalError`."""
    for name, feature in _UNSUPPORTED.items():
        if type(value) is dict and value.get(name):
            raise not_supported(feature)
    message = _MESSAGE(value)
    if message.get("message_reference", {}).get("type") == _FORWARD:
        raise not_supported("Forwarding")
    if not (message["content"].strip() or message["embeds"] or "poll" in message):
        reason = "Cannot send an empty message"
        raise RefusalError(HTTPStatus.BAD_REQUEST, ErrorCode.EMPTY_MESSAGE, reason)
    return message


def no_commands(value: Any) -> list[Payload]:
    if many(Shape())(value):
        raise not_supported("Application commands")
    return []
