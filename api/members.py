"""A server's members. Shardline stores no people, so the chat service answers."""

from http import HTTPStatus

from shardline.api.answers import rest_member
from shardline.api.calls import Call
from shardline.api.refusals import RefusalError
from shardline.schemas.codes import ErrorCode
from shardline.schemas.json_text import Payload


async def get_member(call: Call) -> Payload:
    member = await call.services.chat.get_member(call.ids["guild_id"], call.ids["user_id"])
    if member is None:
        raise RefusalError(HTTPStatus.NOT_FOUND, ErrorCode.UNKNOWN_MEMBER, "Unknown Member")
    return rest_member(member)
