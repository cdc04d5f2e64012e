"""Every route. Anything else answers "not supported"."""

from shardline.api import forms, login, members, messages
from shardline.api.calls import Route
from shardline.schemas.flags import Permission

VERSIONS = ("v10", "v9")

_COMMANDS = "/applications/{application_id}/commands"

ROUTES = (
    Route("GET", "/gateway", "gateway", 0, None, login.gateway, public=True),
    Route("GET", "/gateway/bot", "gateway-bot", 0, None, login.gateway_for_bot),
    Route("GET", "/users/@me", "own-user", 0, None, login.own_user),
    Route("GET", "/applications/@me", "own-application", 0, None, login.own_application),
    Route("GET", "/oauth2/applications/@me", "own-application", 0, None, login.own_application),
    Route("GET", "/soundboard-default-sounds", "sounds", 0, None, login.empty_list),
    Route("GET", _COMMANDS, "read-commands", 0, None, login.empty_list),
    Route("PUT", _COMMANDS, "write-commands", 0, forms.no_commands, login.empty_list),
    Route("GET", "/guilds/{guild_id}/members/{user_id}", "member", 0, None, members.get_member),
    # The permission to send depends on the kind of channel, so the handler asks for it.
    Route(
        "POST",
        "/channels/{channel_id}/messages",
        "send-message",
        Permission.VIEW_CHANNEL,
        forms.new_message,
        messages.create_message,
    ),
)
