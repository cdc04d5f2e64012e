"""`discord_py.py CHANNEL COUNT` reads a channel's history so many times at once."""

import asyncio
import os
import sys

import discord

discord.http.Route.BASE = os.environ["SHARDLINE_URL"] + "/api/v10"


async def main(channel_id, count):
    async with discord.Client(intents=discord.Intents.none()) as client:
        await client.login(os.environ["SHARDLINE_TOKEN"])
        channel = client.get_partial_messageable(channel_id)

        async def read():
            return [message async for message in channel.history(limit=1)]

        for (message,) in await asyncio.gather(*(read() for _ in range(count))):
            print(message.content)


asyncio.run(main(*map(int, sys.argv[1:])))
