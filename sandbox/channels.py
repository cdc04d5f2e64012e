"""Servers' channels, and the direct channels between a person and a bot."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from shardline.sandbox import users
from shardline.sandbox.refusals import invalid, unknown
from shardline.sandbox.store import Transaction
from shardline.schemas.codes import ChannelType
from shardline.schemas.json_text import Payload


class Place(NamedTuple):
    """A channel, with its server or else its two parties."""

    id: int
    server_id: int | None
    person_id: int | None
    bot_id: int | None
    payload: Payload


def get(tx: Transaction, channel_id: int) -> Place:
    sql = "SELECT server_id, person_id, bot_id, payload FROM channels WHERE id = ?"
    row = tx.execute(sql, channel_id).fetchone()
    if row is None:
        raise unknown("channel", channel_id)
    server_id, person_id, bot_id, payload = row
    return Place(channel_id, server_id, person_id, bot_id, msgspec.json.decode(payload))


def of_server(tx: Transaction, server_id: int) -> list[Payload]:
    return tx.payloads("SELECT payload FROM channels WHERE server_id = ? ORDER BY id", server_id)


def insert(
    tx: Transaction, server_id: int, name: str, overwrites: Sequence[Payload] = ()
) -> Payload:
    """Add a text channel below the others. Announces nothing."""
    channel_id = tx.new_id()
    channel = {
        "id": str(channel_id),
        "guild_id": str(server_id),
        "type": ChannelType.TEXT,
        "name": name,
        "position": tx.value("SELECT count(*) FROM channels WHERE server_id = ?", server_id),
        "permission_overwrites": list(overwrites),
    }
    sql = "INSERT INTO channels (id, server_id, payload) VALUES (?, ?, ?)"
    tx.execute(sql, channel_id, server_id, channel)
    return channel


def create(
    tx: Transaction, server_id: int, name: str, overwrites: Sequence[Payload] = ()
) -> Payload:
    channel = insert(tx, server_id, name, overwrites)
    tx.announce(server_id, "CHANNEL_CREATE", channel)
    return channel


def update(tx: Transaction, server_id: int, channel: Payload) -> None:
    tx.execute("UPDATE channels SET payload = ? WHERE id = ?", channel, int(channel["id"]))
    tx.announce(server_id, "CHANNEL_UPDATE", channel)


def drop_overwrites(tx: Transaction, server_id: int, target_id: int) -> None:
    for channel in of_server(tx, server_id):
        kept = [each for each in channel["permission_overwrites"] if int(each["id"]) != target_id]
        if kept != channel["permission_overwrites"]:
            update(tx, server_id, channel | {"permission_overwrites": kept})


def open_direct(tx: Transaction, person_id: int, bot_id: int) -> Payload:
    """The one channel that these two have. It is made at the first call."""
    person, bot = users.get_person(tx, person_id), users.get(tx, bot_id)
    if not bot.get("bot"):
        raise invalid(f"bot_id: user {bot_id} is a person")
    sql = "SELECT payload FROM channels WHERE person_id = ? AND bot_id = ?"
    channel = tx.payload(sql, person_id, bot_id)
    if channel is None:
        channel = {"id": str(tx.new_id()), "type": ChannelType.DM}
        sql = "INSERT INTO channels (id, person_id, bot_id, payload) VALUES (?, ?, ?, ?)"
        tx.execute(sql, int(channel["id"]), person_id, bot_id, channel)
    return channel | {"recipients": [person]}
