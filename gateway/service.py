"""The gateway role, put together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from shardline.connectors.actions import ActionClient
from shardline.connectors.redis_client import open_redis
from shardline.gateway.admission import Admission
from shardline.gateway.authority import open_authority
from shardline.gateway.chunks import MemberChunks
from shardline.gateway.connection import Node, serve_socket
from shardline.gateway.lanes import open_lanes
from shardline.gateway.presence import Presences
from shardline.gateway.roster import Roster
from shardline.gateway.settings import GatewaySettings
from shardline.gateway.summaries import Summaries
from shardline.registry.store import open_registry
from shardline.schemas.codes import CloseCode
from shardline.telemetry.jobs import running
from shardline.topics.producer import Producer
from shardline.topics.tail import Archive

_GOODBYE_SECONDS = 1


class Gateway:
    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def routes(self) -> list[web.RouteDef]:
        # Libraries add a slash, or do not, and each path takes both IDENTIFY and RESUME.
        return [web.get(path, self._serve) for path in ("/", "/gateway", "/gateway/")]

    async def close_sockets(self) -> None:
        """Bots resume elsewhere, or here after a restart."""
        for link in list(self.node.links):
            link.close(CloseCode.UNKNOWN_ERROR, "this node is stopping: resume")
        deadline = asyncio.get_running_loop().time() + _GOODBYE_SECONDS
        while self.node.links and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        for link in list(self.node.links):
            link.abort()

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        return await serve_socket(self.node, request)


@asynccontextmanager
async def open_gateway(settings: GatewaySettings) -> AsyncIterator[Gateway]:
    """Raises `ShardlineError` if Kafka, Redis or the registry cannot be reached."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        redis = await enter(open_redis(settings))
        registry = await enter(open_registry(settings))
        chat = await enter(ActionClient(settings))
        producer = await enter(Producer(settings))
        archive = await enter(Archive(settings))
        authority = await enter(open_authority(settings, archive))
        lanes = await enter(open_lanes(settings, archive))
        summaries = Summaries(redis, settings.topic_prefix)
        roster = Roster(settings, summaries, authority)
        presences = Presences(chat)
        stack.push_async_callback(roster.finish)
        await enter(running(roster.refresh(), roster.write_saves(), presences.run()))
        admission = Admission(settings, registry, authority, summaries, roster, lanes, producer)
        chunks = MemberChunks(settings, chat, producer, redis)
        gateway = Gateway(Node(settings, admission, roster, chunks, presences))
        stack.push_async_callback(gateway.close_sockets)
        yield gateway
