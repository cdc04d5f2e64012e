"""Answers `!ping` and `/ping` with `pong`."""

import os
import sys

import hikari


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"{name} is not set")


# hikari asks this API where the gateway is.
bot = hikari.GatewayBot(
    setting("SHARDLINE_TOKEN"),
    rest_url=setting("SHARDLINE_URL").rstrip("/") + "/api/v10",
    intents=hikari.Intents.ALL_UNPRIVILEGED | hikari.Intents.MESSAGE_CONTENT,
    banner=None,
)


@bot.listen()
async def on_starting(event: hikari.StartingEvent) -> None:
    ping = bot.rest.slash_command_builder("ping", "Answers with pong")
    await bot.rest.set_application_commands(await bot.rest.fetch_application(), [ping])


@bot.listen()
async def on_command(event: hikari.CommandInteractionCreateEvent) -> None:
    await event.interaction.create_initial_response(hikari.ResponseType.MESSAGE_CREATE, "pong")


@bot.listen()
async def on_ready(event: hikari.ShardReadyEvent) -> None:
    print(f"ready in {len(event.unavailable_guilds)} server(s)", flush=True)


@bot.listen()
async def on_resumed(event: hikari.ShardResumedEvent) -> None:
    print("resumed", flush=True)


@bot.listen()
async def on_message(event: hikari.GuildMessageCreateEvent) -> None:
    print(f"#{event.get_channel()} {event.author.username}: {event.content}", flush=True)
    if event.content == "!ping" and event.is_human:
        await event.message.respond("pong")


# The update check would call the package index at every start.
bot.run(check_for_updates=False)
