import asyncio
import ssl

import aiohttp

from shardline.egress.fetching import Connector

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


async def test_a_host_that_goes_on_answering_an_idle_connection_is_cut():
    pooled, cut = asyncio.Event(), asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(ANSWER)
        await pooled.wait()
        writer.write(ANSWER * 10)
        await asyncio.gather(reader.read(), return_exceptions=True)
        writer.close()
        cut.set()

    async with (
        await asyncio.start_server(serve, "127.0.0.1", 0) as server,
        aiohttp.ClientSession(connector=Connector(ssl.create_default_context(), 600)) as http,
    ):
        async with http.get(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/") as answer:
            assert await answer.read() == b"hi"
        pooled.set()
        await asyncio.wait_for(cut.wait(), 30)
