"""What a library asks for while it starts."""

from redis.exceptions import RedisError

from shardline.api.calls import Call
from shardline.connectors.identify_limits import DAY_MS, Allowance
from shardline.schemas.json_text import Payload
from shardline.topics.lanes import lane_of_shard, recommended_shards


async def gateway(call: Call) -> Payload:
    return {"url": call.services.settings.gateway_url}


async def gateway_for_bot(call: Call) -> Payload:
    settings = call.services.settings
    servers = await call.services.registry.count_servers(call.bot.id)
    try:
        allowance = await call.services.identifies.allowance(call.bot.id)
    except RedisError:  # identifies are not counted then either
        allowance = Allowance(settings.identifies_per_day, DAY_MS)
    first_lane = lane_of_shard(call.bot.id, 0, call.bot.spread, settings.lanes)
    return {
        "url": settings.home_url(settings.group_of(first_lane)),
        "shards": recommended_shards(servers, call.bot.spread),
        "session_start_limit": {
            "total": settings.identifies_per_day,
            "remaining": allowance.remaining,
            "reset_after": allowance.reset_after_ms,
            "max_concurrency": settings.identify_concurrency,
        },
    }


async def own_user(call: Call) -> Payload:
    return call.bot.user_payload()


async def own_application(call: Call) -> Payload:
    bot = call.bot
    return {
        "id": str(bot.id),
        "name": bot.name,
        "icon": None,
        "description": "",
        "type": None,
        "bot": bot.public_user(),
        # Libraries demand an owner, and let that user run owner-only commands. Applications
        # have none, so the bot stands in, and no person gains the privilege.
        "owner": bot.public_user(),
        "team": None,
        "bot_public": False,
        "bot_require_code_grant": False,
        # Nothing is signed, so there is no key.
        "verify_key": "",
        "flags": bot.flags,
        "flags_new": str(bot.flags),
        "redirect_uris": [],
        "interactions_endpoint_url": None,
        "role_connections_verification_url": None,
        "approximate_guild_count": await call.services.registry.count_servers(bot.id),
        "approximate_user_install_count": 0,
        "approximate_user_authorization_count": 0,
        "explicit_content_filter": 0,
        "eligible_oauth2_scopes": ["bot"],
    }


async def empty_list(_call: Call) -> list[Payload]:
    """Shardline has no default sounds and keeps no commands, but py-cord must hear so."""
    return []
