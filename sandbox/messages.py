"""Messages, from people and from bots."""

from shardline.sandbox import channels, members, users
from shardline.sandbox.authority import permissions_in
from shardline.sandbox.channels import Place
from shardline.sandbox.mentions import mention_fields
from shardline.sandbox.refusals import forbidden, invalid, unimplemented, unknown
from shardline.sandbox.store import Transaction
from shardline.schemas.codes import ErrorCode
from shardline.schemas.commits import DIRECT, Commit
from shardline.schemas.flags import Permission
from shardline.schemas.ids import created_ms
from shardline.schemas.json_text import Payload
from shardline.schemas.shape import to_timestamp

_PLAIN, _REPLY = 0, 19
_HOUR_MS = 3_600_000
_CARRIED = ("content", "tts", "flags", "embeds", "components", "nonce")


def post_as_person(tx: Transaction, channel_id: int, user_id: int, draft: Payload) -> Payload:
    place, person = channels.get(tx, channel_id), users.get_person(tx, user_id)
    if place.server_id is None:
        if place.person_id != user_id:
            raise _no_access(user_id, place)
        return _post(tx, place, {"author": person}, 0, draft)
    sender, held = _as_member(tx, place.server_id, place, user_id)
    if not held & Permission.VIEW_CHANNEL:
        raise _no_access(user_id, place)
    if not held & Permission.SEND_MESSAGES:
        reason = f"user {user_id} may not send messages in channel {channel_id}"
        raise forbidden(reason, ErrorCode.MISSING_PERMISSIONS)
    return _post(tx, place, sender, held, draft)


def post_as_bot(
    tx: Transaction, server_id: int | None, channel_id: int, bot_id: int, draft: Payload
) -> Payload:
    """Shardline has judged the bot's permissions in `server_id`, and in no other place."""
    place = channels.get(tx, channel_id)
    if place.server_id != server_id or (server_id is None and place.bot_id != bot_id):
        raise unknown("channel", channel_id)
    if server_id is None:
        return _post(tx, place, {"author": users.get(tx, bot_id)}, 0, draft)
    sender, held = _as_member(tx, server_id, place, bot_id)
    if not sender["author"].get("bot"):
        raise _no_access(bot_id, place)
    return _post(tx, place, sender, held, draft)


def of_channel(tx: Transaction, channel_id: int, after: int, limit: int) -> list[Payload]:
    """Oldest first."""
    sql = "SELECT payload FROM messages WHERE channel_id = ? AND id > ? ORDER BY id LIMIT ?"
    return tx.payloads(sql, channels.get(tx, channel_id).id, after, limit)


def _as_member(tx: Transaction, server_id: int, place: Place, user_id: int) -> tuple[Payload, int]:
    """The fields that name a message's sender, and the permissions that the sender holds."""
    member = members.find(tx, server_id, user_id)
    if member is None:
        raise _no_access(user_id, place)
    held = permissions_in(tx, server_id, member, place.payload)
    return {"author": member.pop("user"), "member": member, "guild_id": str(server_id)}, held


def _no_access(user_id: int, place: Place) -> Exception:
    return forbidden(f"user {user_id} cannot see channel {place.id}", ErrorCode.MISSING_ACCESS)


def _post(tx: Transaction, place: Place, sender: Payload, held: int, draft: Payload) -> Payload:
    for name in ("attachments", "sticker_ids"):
        if draft.get(name):
            raise unimplemented(name)
    if not (draft["content"].strip() or any(map(draft.get, ("embeds", "components", "poll")))):
        raise invalid("cannot send an empty message", ErrorCode.EMPTY_MESSAGE)
    # Readers page by id, so it must rise even if the clock went back between two runs.
    message_id = max(tx.new_id(), (tx.value("SELECT max(id) FROM messages") or 0) + 1)
    time = created_ms(message_id)
    message: Payload = {
        "id": str(message_id),
        "channel_id": str(place.id),
        "type": _PLAIN,
        "timestamp": to_timestamp(time),
        **sender,
        **{name: draft[name] for name in _CARRIED if name in draft},
    }
    if "poll" in draft:
        message["poll"] = _poll(draft["poll"], time)
    if "message_reference" in draft:
        message |= _reply(tx, place, draft["message_reference"])
    message |= mention_fields(tx, place.server_id, draft, message.get("referenced_message"), held)
    sql = "INSERT INTO messages (id, channel_id, payload) VALUES (?, ?, ?)"
    tx.execute(sql, message_id, place.id, message)
    tx.enqueue(Commit(place.server_id or DIRECT, "MESSAGE_CREATE", message, place.bot_id))
    return message


def _reply(tx: Transaction, place: Place, given: Payload) -> Payload:
    if given["type"] != 0:
        raise unimplemented("forwarded messages")
    if int(given.get("channel_id", place.id)) != place.id:
        raise invalid("message_reference.channel_id: a reply stays in its channel")
    reference = {"type": 0, "message_id": given["message_id"], "channel_id": str(place.id)}
    if place.server_id is not None:
        reference["guild_id"] = str(place.server_id)
    # An unknown message is no fault: it may have been published straight to Kafka.
    sql = "SELECT payload FROM messages WHERE id = ? AND channel_id = ?"
    original = tx.payload(sql, int(given["message_id"]), place.id)
    if original is not None:
        original.pop("referenced_message", None)
    return {"type": _REPLY, "message_reference": reference, "referenced_message": original}


def _poll(asked: Payload, time: int) -> Payload:
    return {
        "question": asked["question"],
        "answers": [
            {"answer_id": number, "poll_media": answer["poll_media"]}
            for number, answer in enumerate(asked["answers"], 1)
        ],
        "expiry": to_timestamp(time + asked["duration"] * _HOUR_MS),
        "allow_multiselect": asked["allow_multiselect"],
    }
