"""Answers `!moderate @someone` with a round of a moderator's work, and prints what it sees."""

import logging
import os
from datetime import UTC, datetime, timedelta
from functools import partial

import hikari

url = os.environ["SHARDLINE_URL"]
hikari.urls.CDN_URL = hikari.urls.MEDIA_PROXY_URL = url + "/sandbox/cdn"

logging.basicConfig(level=logging.WARNING)
bot = hikari.GatewayBot(
    os.environ["SHARDLINE_TOKEN"],
    rest_url=url + "/api/v10",
    intents=hikari.Intents.ALL,
    banner=None,
    logs=None,
    suppress_optimization_warning=True,
)
rest = bot.rest
say = partial(print, flush=True)


async def moderate(guild, user):
    role = await rest.create_role(guild, name="helpers", color=0x1ABC9C, reason="für später")
    await rest.add_role_to_member(guild, user, role)
    channel = await rest.create_guild_text_channel(guild, "reports", topic="What happened")
    await rest.edit_permission_overwrite(channel, role, allow=hikari.Permissions.MANAGE_MESSAGES)

    row = rest.build_message_action_row()
    report = await channel.send(
        "report",
        attachment=hikari.Bytes(b"the evidence", "evidence.txt"),
        embed=hikari.Embed(title="Case 1").add_field("State", "open"),
        component=row.add_interactive_button(hikari.ButtonStyle.PRIMARY, "close", label="Close"),
    )
    say("posted", report.embeds[0].title, report.components[0].components[0].label)
    say("fetched", report.attachments[0].filename, (await report.attachments[0].read()).decode())
    await report.add_reaction("👍")
    await channel.pin_message(report)
    say("pinned", *[pin.message.content async for pin in rest.fetch_pins(channel)])

    thread = await rest.create_message_thread(channel, report, "appeal")
    await thread.send("in the thread")
    webhook = await rest.create_webhook(channel, "crier")
    say("cried as", (await webhook.execute("by webhook")).author.username)
    invite = await rest.create_invite(channel, max_uses=3)
    say("invite leads to", (await rest.fetch_invite(invite.code)).channel.name)

    until = datetime.now(UTC) + timedelta(minutes=5)
    await rest.edit_member(guild, user, communication_disabled_until=until, reason="cool off")
    await rest.ban_user(guild, user, reason="spam & worse")
    say("banned for", (await rest.fetch_ban(guild, user)).reason)
    async for page in rest.fetch_audit_log(guild):
        for entry in page.entries.values():
            if entry.reason:
                actor = page.users[entry.user_id]
                say("logged", int(entry.action_type), actor.username, entry.reason)

    for number in range(3):
        await channel.send(f"noise {number}")
    noise = await channel.fetch_history().filter(lambda m: (m.content or "").startswith("noise"))
    await channel.delete_messages(noise)
    say("purged", len(noise))

    picture = await bot.get_me().display_avatar_url.read()
    say("default avatar", picture[1:4].decode())
    changed = await rest.edit_my_user(avatar=hikari.Bytes(picture, "me.png"))
    say("own avatar", (await changed.make_avatar_url().read())[1:4].decode())
    say("done")


def name_of(channel_id):
    return (bot.cache.get_guild_channel(channel_id) or bot.cache.get_thread(channel_id)).name


# hikari parses only the events that something listens for, so this listens for all.
@bot.listen()
async def on_event(event: hikari.Event):
    match event:
        case hikari.GuildAvailableEvent():
            say("ready")
        case hikari.GuildMessageCreateEvent():
            say("saw message", name_of(event.channel_id), event.content)
            if (event.content or "").startswith("!moderate"):
                await moderate(event.guild_id, event.message.user_mentions_ids[0])
        case hikari.RoleCreateEvent():
            say("saw role", event.role.name)
        case hikari.GuildChannelCreateEvent():
            say("saw channel", event.channel.name)
        case hikari.GuildChannelUpdateEvent():
            for overwrite in event.channel.permission_overwrites.values():
                if overwrite.allow & hikari.Permissions.MANAGE_MESSAGES:
                    say("saw overwrite for", bot.cache.get_role(overwrite.id).name)
        case hikari.MemberUpdateEvent():
            for role in event.member.get_roles():
                say("saw", event.user.username, "hold", role.name)
            if event.member.communication_disabled_until():
                say("saw timeout of", event.user.username)
        case hikari.GuildReactionAddEvent():
            say("saw reaction", event.emoji_name)
        case hikari.GuildPinsUpdateEvent():
            say("saw pins of", name_of(event.channel_id))
        case hikari.GuildThreadCreateEvent():
            say("saw thread", event.thread.name)
        case hikari.WebhookUpdateEvent():
            say("saw webhooks of", name_of(event.channel_id))
        case hikari.InviteCreateEvent():
            say("saw invite for", event.invite.max_uses)
        case hikari.AuditLogEntryCreateEvent():
            say("saw entry", int(event.entry.action_type), event.entry.reason)
        case hikari.BanCreateEvent():
            say("saw ban of", event.user.username)
        case hikari.MemberDeleteEvent():
            say("saw", event.user.username, "leave")
        case hikari.GuildBulkMessageDeleteEvent():
            say("saw purge of", len(event.message_ids))


bot.run(check_for_updates=False)
