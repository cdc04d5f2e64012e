"""The fields that Discord's REST objects have beyond those of its events."""

from shardline.schemas.json_text import Payload

_EVENT_ONLY = ("guild_id", "member")


def rest_user(user: Payload) -> Payload:
    return {"flags": user["public_flags"], "primary_guild": None} | _without_event_fields(user)


def rest_member(member: Payload) -> Payload:
    return {"banner": None} | member | {"user": rest_user(member["user"])}


def rest_message(message: Payload) -> Payload:
    out = _without_event_fields(message)
    out["author"] = rest_user(message["author"])
    out["mentions"] = [rest_user(user) for user in message["mentions"]]
    if message.get("referenced_message") is not None:
        out["referenced_message"] = rest_message(message["referenced_message"])
    return out


def _without_event_fields(payload: Payload) -> Payload:
    return {name: value for name, value in payload.items() if name not in _EVENT_ONLY}
