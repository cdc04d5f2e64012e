"""Roles. @everyone has its server's id, and each bot has one that is managed."""

from shardline.sandbox import channels
from shardline.sandbox.store import Transaction
from shardline.schemas.json_text import Payload


def of_server(tx: Transaction, server_id: int) -> list[Payload]:
    return tx.payloads("SELECT payload FROM roles WHERE server_id = ? ORDER BY id", server_id)


def of_bot(tx: Transaction, server_id: int, bot_id: int) -> Payload | None:
    sql = "SELECT payload FROM roles WHERE server_id = ? AND bot_id = ?"
    return tx.payload(sql, server_id, bot_id)


def save(tx: Transaction, server_id: int, role: Payload) -> None:
    """Announces nothing."""
    bot_id = role.get("tags", {}).get("bot_id")
    tx.execute(
        "INSERT INTO roles (server_id, id, bot_id, payload) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (server_id, id) DO UPDATE SET payload = excluded.payload",
        server_id,
        int(role["id"]),
        bot_id and int(bot_id),
        role,
    )


def create(tx: Transaction, server_id: int, fields: Payload) -> Payload:
    role = {"id": str(tx.new_id()), "position": 1} | fields
    save(tx, server_id, role)
    tx.announce(server_id, "GUILD_ROLE_CREATE", {"role": role})
    return role


def update(tx: Transaction, server_id: int, role: Payload) -> None:
    save(tx, server_id, role)
    tx.announce(server_id, "GUILD_ROLE_UPDATE", {"role": role})


def delete_managed(tx: Transaction, server_id: int, bot_id: int) -> None:
    """Call it once the bot, which is the role's only holder, has left."""
    role = of_bot(tx, server_id, bot_id)
    if role is not None:
        tx.execute("DELETE FROM roles WHERE server_id = ? AND id = ?", server_id, int(role["id"]))
        tx.announce(server_id, "GUILD_ROLE_DELETE", {"role_id": role["id"]})
        channels.drop_overwrites(tx, server_id, int(role["id"]))
