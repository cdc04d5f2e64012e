"""The action API: what Shardline asks of the sandbox, as `connectors/action-api.json` has it."""

from shardline.sandbox import bots, forms, members, messages, presences, servers
from shardline.sandbox.refusals import invalid
from shardline.sandbox.routing import Route
from shardline.sandbox.store import Transaction
from shardline.schemas.json_text import Payload


def _send_message(
    tx: Transaction, channel_id: int, bot_id: int, form: Payload, server_id: int | None = None
) -> Payload:
    return messages.post_as_bot(tx, server_id, channel_id, bot_id, form)


def _list_members(tx: Transaction, server_id: int, form: Payload) -> Payload:
    found = members.search(
        tx, server_id, form["after"], form["limit"], form["query"], form["user_ids"]
    )
    shown = [int(member["user"]["id"]) for member in found] if form["presences"] else []
    return {"members": found, "presences": presences.of_users(tx, shown)}


def _add_bot(tx: Transaction, server_id: int, bot_id: int, form: Payload) -> Payload:
    if int(form["user"]["id"]) != bot_id:
        raise invalid("user.id: expected the id in the path")
    return bots.add(tx, server_id, form["user"], int(form["permissions"]))


def _set_presence(tx: Transaction, bot_id: int, form: Payload) -> None:
    presences.change(tx, bot_id, form["status"], form["activities"])


_IN_SERVER = "/servers/{server_id}/channels/{channel_id}/messages"
_DIRECT = "/direct-channels/{channel_id}/messages"

ROUTES = (
    Route("POST", _IN_SERVER, _send_message, forms.DRAFT, as_bot=True, keyed=True),
    Route("POST", _DIRECT, _send_message, forms.DRAFT, as_bot=True, keyed=True),
    Route("POST", "/servers/{server_id}/members/search", _list_members, forms.MEMBER_SEARCH),
    Route("GET", "/servers/{server_id}/members/{user_id}", members.get),
    Route("PUT", "/servers/{server_id}/bots/{bot_id}", _add_bot, forms.BOT, keyed=True),
    Route("DELETE", "/servers/{server_id}/bots/{bot_id}", bots.remove, status=204, keyed=True),
    Route("POST", "/servers/{server_id}/snapshots", servers.send_snapshot, status=202, keyed=True),
    Route("PUT", "/presence", _set_presence, forms.PRESENCE, status=204, as_bot=True),
)
