"""What is left of a message for a bot that may not read its content."""

from shardline.schemas.json_text import Payload

_EMPTIED: Payload = {"content": "", "embeds": (), "attachments": (), "components": ()}
# `resolved` can hold whole messages, and the others repeat what a person wrote or drew.
_REMOVED = ("poll", "resolved", "shared_client_theme")
_MESSAGE_EVENTS = ("MESSAGE_CREATE", "MESSAGE_UPDATE")
_AUTOMOD_EVENT = "AUTO_MODERATION_ACTION_EXECUTION"

EVENTS_WITH_CONTENT = frozenset({*_MESSAGE_EVENTS, _AUTOMOD_EVENT})


def _exempt(message: Payload) -> set[int]:
    return {int(user["id"]) for user in (message["author"], *message["mentions"])}


def exempt_readers(event_type: str, payload: Payload) -> set[int]:
    """The users for whom `redact` may give something other than it gives to everyone else."""
    readers: set[int] = set()
    message = payload if event_type in _MESSAGE_EVENTS else None
    while message is not None:
        readers |= _exempt(message)
        message = message.get("referenced_message")
    return readers


def redact(event_type: str, payload: Payload, reader_id: int | None) -> Payload:
    """An event of `EVENTS_WITH_CONTENT` as a bot without the message content intent gets it."""
    if event_type == _AUTOMOD_EVENT:
        return payload | {"content": "", "matched_content": None}
    return redact_message(payload, reader_id)


def redact_message(message: Payload, reader_id: int | None) -> Payload:
    """A bot keeps the content of its own messages and of those that mention it.

    The message that it replies to is judged by itself. A forwarded one is part of the content.
    """
    if reader_id in _exempt(message):
        out = dict(message)
    else:
        out = _without_content(message)
        if "message_snapshots" in out:
            out["message_snapshots"] = [
                {"message": _without_nested(_without_content(forwarded["message"]))}
                for forwarded in out["message_snapshots"]
            ]
    if out.get("referenced_message") is not None:
        out["referenced_message"] = redact_message(out["referenced_message"], reader_id)
    return out


def _without_content(message: Payload) -> Payload:
    out = message | _EMPTIED
    for name in _REMOVED:
        out.pop(name, None)
    return out


def _without_nested(message: Payload) -> Payload:
    message.pop("referenced_message", None)
    message.pop("message_snapshots", None)
    return message
