"""The witness for hikari."""

import logging
import os

import hikari

logging.basicConfig(level=logging.WARNING)
bot = hikari.GatewayBot(
    os.environ["SHARDLINE_TOKEN"],
    rest_url=os.environ["SHARDLINE_URL"] + "/api/v10",
    intents=hikari.Intents.ALL,
    banner=None,
    logs=None,
    suppress_optimization_warning=True,
)


# hikari parses only the events that something listens for.
@bot.listen()
async def on_event(event: hikari.Event):
    if isinstance(event, hikari.StartedEvent):
        print("ready", flush=True)
    elif isinstance(event, hikari.MessageCreateEvent):
        print("message", event.message_id, flush=True)


bot.run(check_for_updates=False)
