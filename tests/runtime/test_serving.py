import asyncio
import socket
import struct
from contextlib import ExitStack

import uvloop
from aiohttp import web

from shardline.runtime.serving import bind, serving

WAITING = 200


def test_waiting_connections_are_accepted_in_a_few_turns_of_the_loop():
    answered = []

    async def answer(request):
        answered.append(request.remote)
        return web.Response()

    async def count_turns():
        app = web.Application()
        app.router.add_get("/", answer)
        with bind("127.0.0.1", 0) as listener, ExitStack() as clients:
            with socket.create_connection(listener.getsockname()) as reset:
                reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            for _ in range(WAITING):
                client = clients.enter_context(socket.create_connection(listener.getsockname()))
                client.sendall(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            async with serving(app, listener):
                turns = 0
                while len(answered) < WAITING:
                    await asyncio.sleep(0)
                    turns += 1
        return turns

    assert uvloop.run(count_turns()) < WAITING / 4
    assert set(answered) == {"127.0.0.1"}
