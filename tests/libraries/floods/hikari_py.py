"""`hikari_py.py CHANNEL COUNT` reads a channel's history so many times at once."""

import asyncio
import os
import sys

import hikari


async def main(channel_id, count):
    app = hikari.RESTApp(url=os.environ["SHARDLINE_URL"] + "/api/v10")
    await app.start()
    async with app.acquire(os.environ["SHARDLINE_TOKEN"], hikari.TokenType.BOT) as rest:
        reads = (rest.fetch_messages(channel_id).next() for _ in range(count))
        for message in await asyncio.gather(*reads):
            print(message.content)
    await app.close()


asyncio.run(main(*map(int, sys.argv[1:])))
