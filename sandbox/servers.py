"""Servers, and their snapshots."""

from shardline.sandbox import channels, members, roles, users
from shardline.sandbox.refusals import conflict, unknown
from shardline.sandbox.store import Transaction
from shardline.schemas.flags import TEXT_PERMISSIONS
from shardline.schemas.json_text import Payload
from shardline.schemas.snapshots import snapshot_commits


def find(tx: Transaction, server_id: int) -> Payload | None:
    return tx.payload("SELECT payload FROM servers WHERE id = ?", server_id)


def get(tx: Transaction, server_id: int) -> Payload:
    server = find(tx, server_id)
    if server is None:
        raise unknown("server", server_id)
    return server


def create(tx: Transaction, name: str, owner_id: int, server_id: int | None = None) -> Payload:
    """A server with its owner, @everyone and #general, whose id is given as `channel_id`."""
    owner = users.get_person(tx, owner_id)
    server_id = server_id or tx.new_id()
    if find(tx, server_id) is not None:
        raise conflict(f"there is a server {server_id} already")
    server = {"id": str(server_id), "name": name, "owner_id": str(owner_id)}
    tx.execute("INSERT INTO servers (id, payload) VALUES (?, ?)", server_id, server)
    everyone = {"name": "@everyone", "permissions": str(TEXT_PERMISSIONS), "position": 0}
    roles.save(tx, server_id, everyone | {"id": str(server_id)})
    general = channels.insert(tx, server_id, "general")
    members.insert(tx, server_id, owner)
    send_snapshot(tx, server_id)
    return server | {"channel_id": general["id"]}


def send_snapshot(tx: Transaction, server_id: int) -> None:
    """One transaction reads it and enqueues its parts, so no other commit comes between them."""
    snapshot = get(tx, server_id) | {
        "member_count": members.count(tx, server_id),
        "roles": roles.of_server(tx, server_id),
        "channels": channels.of_server(tx, server_id),
        "members": members.bots(tx, server_id),
    }
    for commit in snapshot_commits(server_id, snapshot):
        tx.enqueue(commit)
