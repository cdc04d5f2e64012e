"""The bot's own application."""

from contextlib import suppress
from typing import Any

from shardline.api.answers import only, rest_user
from shardline.api.buckets import Bucket
from shardline.api.calls import Call, Route
from shardline.api.refusals import not_supported
from shardline.connectors import operations as op
from shardline.connectors.actions import ChatRefusedError, ChatUnavailableError
from shardline.registry.applications import Application
from shardline.registry.store import RegistryUnavailableError
from shardline.schemas.faults import ShardlineError
from shardline.schemas.forms import PICTURE, Form, array, number, string
from shardline.schemas.json_text import Payload
from shardline.schemas.objects import NEVER, USER
from shardline.schemas.shape import MisfitError, bits, default, nullable, optional

_SCOPES = ["bot", "applications.commands"]
_NOT_KEPT = (
    "interactions_endpoint_url",
    "event_webhooks_url",
    "role_connections_verification_url",
    "custom_install_url",
    "cover_image",
)


def _public(bot: Application) -> Payload:
    return {
        "id": str(bot.id),
        "name": bot.name,
        "icon": bot.icon,
        "description": bot.description,
        "type": None,
        "bot": bot.public_user(),
        "bot_public": bot.public,
        "bot_require_code_grant": False,
        "verify_key": bot.verify_key,
        "flags": bot.flags,
        "flags_new": str(bot.flags),
        "tags": bot.tags,
        "install_params": {"scopes": _SCOPES, "permissions": str(bot.install_permissions)},
    }


async def _owner(call: Call, bot: Application) -> Payload:
    """Libraries demand one, and let that user run owner-only commands.

    Where there is none the bot stands in, so that no person gains the privilege.
    """
    if bot.owner_id is None:
        return bot.public_user()
    # A library asks while it logs in, which must not depend on the chat service.
    with suppress(ChatRefusedError, ChatUnavailableError):
        return rest_user(await call.act(op.GET_USER, user_id=bot.owner_id))
    return rest_user(USER({"id": bot.owner_id, "username": "unknown"}))


async def _private(call: Call, bot: Application) -> Payload:
    return _public(bot) | {
        "owner": await _owner(call, bot),
        "team": None,
        "redirect_uris": [],
        "interactions_endpoint_url": None,
        "role_connections_verification_url": None,
        "approximate_guild_count": await call.services.registry.count_servers(bot.id),
        "approximate_user_install_count": 0,
        "approximate_user_authorization_count": 0,
        "explicit_content_filter": 0,
        "eligible_oauth2_scopes": _SCOPES,
    }


async def get(call: Call) -> Payload:
    return await _private(call, call.bot)


async def authorization(call: Call) -> Payload:
    return {"application": _public(call.bot), "scopes": _SCOPES, "expires": NEVER}


async def edit(call: Call) -> Payload:
    asked, bot = call.body, call.bot
    for name in _NOT_KEPT:
        if asked.get(name):
            raise not_supported(name)
    if asked.get("flags", bot.flags) != bot.flags:
        raise MisfitError("an operator approves privileged intents: ask in the portal").within(
            "flags"
        )
    changes: Payload = {}
    if "description" in asked:
        changes["description"] = asked["description"] or ""
    if "tags" in asked:
        changes["tags"] = tuple(asked["tags"] or ())
    if "install_params" in asked:
        changes["install_permissions"] = int((asked["install_params"] or {}).get("permissions", 0))
    if "icon" in asked:
        changes["icon"] = (await call.act(op.SET_BOT_ICON, only(asked, "icon")))["hash"]
    try:
        bot = await call.services.registry.update_profile(bot.id, actor=f"bot:{bot.id}", **changes)
    except RegistryUnavailableError:
        raise
    except ShardlineError as error:
        raise MisfitError(str(error)) from None
    return await _private(call, bot)


def _description(value: Any) -> Any:
    return string(400)(value.get("default", "") if type(value) is dict else value)


_CHANGE = Form(
    description=nullable(_description),
    icon=PICTURE,
    tags=nullable(array(string(20, 1), 5)),
    install_params=nullable(Form(permissions=default(bits, "0"))),
    flags=optional(number(0, 2**63 - 1)),
    **dict.fromkeys(_NOT_KEPT, optional(bool)),
)

ROUTES = (
    Route("GET", "/oauth2/applications/@me", Bucket.LOGIN, 0, get),
    Route("GET", "/oauth2/@me", Bucket.LOGIN, 0, authorization),
    *(
        route
        for path in ("/applications/@me", "/applications/{application_id}")
        for route in (
            Route("GET", path, Bucket.LOGIN, 0, get),
            Route("PATCH", path, Bucket.PROFILE, 0, edit, _CHANGE, uploads=True),
        )
    ),
)
