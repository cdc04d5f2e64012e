"""The quick reading of the commonest commit: a new message with nothing unusual in it."""

from typing import Any, Literal

import msgspec

from shardline.schemas import avro_binary as avro
from shardline.schemas.compiled import Hints, compiled
from shardline.schemas.faults import MalformedError
from shardline.schemas.framing import SCHEMA_IDS
from shardline.schemas.ids import parse_id
from shardline.schemas.limits import COMMIT_BYTES
from shardline.schemas.objects import ATTACHMENT, MESSAGE, PARTIAL_MEMBER, USER

TYPE = "MESSAGE_CREATE"

_OF_USERS = ("avatar_decoration_data", "banner", "accent_color", "flags", "primary_guild", "clan")
_OF_EMBEDS = ("title", "description", "url", "color", "timestamp")
_IN_EMBEDS = ("author", "footer", "image", "thumbnail", "provider", "video")
_RULES = {name: field.rule for name, field in MESSAGE.fields.items()}
_CARRIED = {
    MESSAGE: ("nonce", "position"),
    USER: _OF_USERS,
    vars(_RULES["mentions"])["each"]: _OF_USERS,
    vars(_RULES["embeds"])["each"]: _OF_EMBEDS + _IN_EMBEDS,
    PARTIAL_MEMBER: ("banner",),
    ATTACHMENT: ("content_type", "description", "width", "height"),
}
_Quoted = compiled(MESSAGE, Hints(_CARRIED))
Message: Any = compiled(MESSAGE, Hints(_CARRIED, {_RULES["referenced_message"]: _Quoted}))
_JsonCommit: Any = msgspec.defstruct(
    "_JsonCommit",
    [
        ("server_id", str | int),
        ("type", Literal["MESSAGE_CREATE"]),
        ("data", Message),
        ("bot_id", None, None),
    ],
    forbid_unknown_fields=True,
)
_decode_data = msgspec.json.Decoder(Message).decode
_decode_commit = msgspec.json.Decoder(_JsonCommit).decode
_HEADER = b"\0" + SCHEMA_IDS["commit"].to_bytes(4, "big")
_AVRO_TYPE, _JSON_TYPE = avro.string(TYPE), b'"%b"' % TYPE.encode()
_TYPE_BYTES, _TYPE_ENDS_BY = len(_AVRO_TYPE), len(_HEADER) + 10 + len(_AVRO_TYPE)
_KNOWN_STARTS = 1 << 14
_servers: dict[bytes, int | None] = {}


def read_message(raw: bytes) -> tuple[int, Any] | None:
    """The server and the completed message, or None: then read it with `decode_commit`."""
    try:
        at = raw.find(_AVRO_TYPE, 0, _TYPE_ENDS_BY)
        if at < 0:
            if len(raw) > COMMIT_BYTES or _JSON_TYPE not in raw:
                return None
            commit = _decode_commit(raw)
            server_id = parse_id(commit.server_id)
            return (server_id, commit.data) if server_id else None
        server_id = _servers.get(raw[:at]) or _server_of(raw[:at])
        # The data's length takes two bytes from 64 to 8,191, and a null `bot_id` ends the commit.
        at += _TYPE_BYTES + 2
        low, high, size = raw[at - 2], raw[at - 1], len(raw) - at - 1
        if (
            not server_id
            or low < 128
            or high > 127
            or low - 128 + (high << 7) != 2 * size
            or raw[-1]
        ):
            return None
        return server_id, _decode_data(raw[at:-1])
    except (msgspec.DecodeError, MalformedError, UnicodeError, IndexError, RecursionError):
        return None


def _server_of(start: bytes) -> int | None:
    digits = start[len(_HEADER) :]
    server_id = parse_id(sum((byte & 0x7F) << 7 * n for n, byte in enumerate(digits)) >> 1)
    if server_id is None or start != _HEADER + avro.long(server_id):
        return None
    if len(_servers) >= _KNOWN_STARTS:
        _servers.clear()
    _servers[start] = server_id
    return server_id
