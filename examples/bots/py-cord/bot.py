"""Answers `!ping` with `pong`."""

import logging
import os
import sys

import discord


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"{name} is not set")


# Pycord fills in the version, and asks this API where the gateway is.
discord.http.Route.API_BASE_URL = setting("SHARDLINE_URL").rstrip("/") + "/api/v{API_VERSION}"
token = setting("SHARDLINE_TOKEN")

logging.basicConfig(level=logging.WARNING)
intents = discord.Intents.default()
intents.message_content = True
client = discord.Client(intents=intents)


@client.event
async def on_ready() -> None:
    print(f"ready in {len(client.guilds)} server(s)", flush=True)


@client.event
async def on_resumed() -> None:
    print("resumed", flush=True)


@client.event
async def on_message(message: discord.Message) -> None:
    print(f"#{message.channel} {message.author.name}: {message.content}", flush=True)
    if message.content == "!ping" and not message.author.bot:
        await message.channel.send("pong")


client.run(token)
