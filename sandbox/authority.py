"""What a member may do in a channel, by the same calculation that Shardline applies to bots."""

from shardline.entitlement.permissions import channel_permissions
from shardline.sandbox import roles, servers
from shardline.sandbox.store import Transaction
from shardline.schemas.ids import now_ms
from shardline.schemas.json_text import Payload
from shardline.schemas.state import Channel, Member, Overwrite, Role, Server, ServerState


def permissions_in(tx: Transaction, server_id: int, member: Payload, channel: Payload) -> int:
    state = ServerState(server_id, Server(owner_id=int(servers.get(tx, server_id)["owner_id"])))
    for role in roles.of_server(tx, server_id):
        state.roles[int(role["id"])] = Role(int(role["id"]), int(role["permissions"]))
    overwrites = tuple(
        Overwrite(int(each["id"]), each["type"] == 1, int(each["allow"]), int(each["deny"]))
        for each in channel["permission_overwrites"]
    )
    return channel_permissions(
        state,
        Member(int(member["user"]["id"]), tuple(map(int, member["roles"]))),
        Channel(int(channel["id"]), channel["type"], overwrites=overwrites),
        now_ms(),
    )
