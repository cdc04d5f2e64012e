"""Sending a message."""

import re
import secrets
from http import HTTPStatus

from shardline.api.answers import rest_message
from shardline.api.authority import Place
from shardline.api.calls import Call
from shardline.api.forms import MENTION_IDS
from shardline.api.refusals import FieldError, RefusalError, require
from shardline.connectors.actions import ChatRefusedError
from shardline.entitlement.audience import may_read_quotes
from shardline.entitlement.redaction import redact_message
from shardline.schemas import json_text
from shardline.schemas.codes import ChannelType, ErrorCode
from shardline.schemas.flags import Intent, Permission
from shardline.schemas.json_text import Payload
from shardline.schemas.state import ServerState

_WITHOUT_MESSAGES = (ChannelType.CATEGORY, ChannelType.FORUM, ChannelType.MEDIA)
_PERMISSION_OF_FIELD = {
    "embeds": Permission.EMBED_LINKS,
    "tts": Permission.SEND_TTS_MESSAGES,
    "poll": Permission.SEND_POLLS,
}
_ROLE_MENTION = re.compile(r"<@&([0-9]{1,19})>")
_ALL_MENTIONS = {"parse": ("users", "roles"), "users": (), "roles": (), "replied_user": True}


async def create_message(call: Call) -> Payload:
    channel_id, authority = call.ids["channel_id"], call.services.authority
    if call.body.get("message_reference", {}).get("channel_id") not in (None, str(channel_id)):
        reason = "Cannot reply to a message in a different channel"
        raise FieldError("REPLIES_CANNOT_REFERENCE_OTHER_CHANNEL", reason).within(
            "message_reference"
        )
    try:
        return await _send(call, call.place)
    except ChatRefusedError:
        # Not a direct channel, then. It may be one that the replica is about to learn of.
        if call.place is not None or not await authority.channel_appears(channel_id):
            raise
        place = await authority.in_channel(call.bot.id, channel_id)
        return await _send(call, place)


async def _send(call: Call, place: Place | None) -> Payload:
    bot, channel_id, draft = call.bot, call.ids["channel_id"], dict(call.body)
    if place is not None:
        _check(place, draft)
        if not place.permissions & Permission.MENTION_EVERYONE:
            draft["allowed_mentions"] = _quiet_mentions(place.state, draft)
    if draft.pop("enforce_nonce") and "nonce" in draft:
        key = f"nonce-{bot.id}-{channel_id}-{draft['nonce']}"
    else:
        key = secrets.token_hex(16)
    server_id = None if place is None else place.state.id
    sent = await call.services.chat.send_message(bot.id, server_id, channel_id, draft, key)
    quoted = sent.get("referenced_message")
    # The bot was judged in this channel alone, and for its history only if it replied.
    if quoted and not ("message_reference" in draft and may_read_quotes(bot.id, sent, _nowhere)):
        del sent["referenced_message"]
    if place is not None and not bot.approved_intents & Intent.MESSAGE_CONTENT:
        sent = redact_message(sent, bot.id)
    if "poll" in sent:
        sent["poll"] = {"results": {"answer_counts": [], "is_finalized": False}} | sent["poll"]
    return rest_message(sent)


def _nowhere(_bot: int, _channel_id: int) -> bool:
    return False


def _check(place: Place, draft: Payload) -> None:
    channel, held = place.channel, place.permissions
    assert channel is not None
    require(held, Permission.VIEW_CHANNEL)
    if channel.type in _WITHOUT_MESSAGES:
        reason = "Cannot send messages in a non-text channel"
        raise RefusalError(HTTPStatus.BAD_REQUEST, ErrorCode.NOT_A_TEXT_CHANNEL, reason)
    sending = Permission.SEND_MESSAGES_IN_THREADS if channel.is_thread else Permission.SEND_MESSAGES
    require(held, sending)
    if channel.locked:
        require(held, Permission.MANAGE_THREADS, ErrorCode.THREAD_LOCKED)
    require(held, sum(bit for field, bit in _PERMISSION_OF_FIELD.items() if draft.get(field)))
    if "message_reference" in draft:
        require(held, Permission.READ_MESSAGE_HISTORY, ErrorCode.REPLY_NEEDS_HISTORY)


def _quiet_mentions(state: ServerState, draft: Payload) -> Payload:
    """Without MENTION_EVERYONE, a message pings only users, and roles that anybody may ping."""
    allowed: Payload = draft.get("allowed_mentions", _ALL_MENTIONS)
    parses_roles = "roles" in allowed["parse"]
    wanted = _ROLE_MENTION.findall(draft["content"]) if parses_roles else allowed["roles"]
    roles = [role for role in dict.fromkeys(map(int, wanted)) if _is_mentionable(state, role)]
    return allowed | {
        "parse": ["users"] if "users" in allowed["parse"] else [],
        "roles": [str(role) for role in roles[:MENTION_IDS]],
    }


def _is_mentionable(state: ServerState, role_id: int) -> bool:
    role = state.roles.get(role_id)
    if role is None or role_id == state.id:
        return False
    return json_text.decode(role.payload).get("mentionable") is True
