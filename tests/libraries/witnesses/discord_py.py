"""The witness for discord.py and for Pycord, which share a package name and most of an API."""

import logging
import os

import discord
import yarl

api = os.environ["SHARDLINE_URL"] + "/api/v10"
if discord.__title__ == "pycord":
    discord.http.Route.API_BASE_URL = api
else:
    discord.http.Route.BASE = api
    gateway = yarl.URL(os.environ["SHARDLINE_GATEWAY_URL"])
    discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = gateway

logging.basicConfig(level=logging.WARNING)
logging.root.handlers[0].addFilter(lambda record: "voice will NOT" not in record.getMessage())
client = discord.Client(intents=discord.Intents.all())


@client.event
async def on_ready():
    print("ready", flush=True)


@client.event
async def on_message(message):
    # These are worked out on first use.
    _ = message.clean_content, message.system_content, message.jump_url
    print("message", message.id, flush=True)


@client.event
async def on_audit_log_entry_create(entry):
    _ = entry.changes


options = {} if discord.__title__ == "pycord" else {"log_handler": None}
client.run(os.environ["SHARDLINE_TOKEN"], **options)
