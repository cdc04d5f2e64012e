"""Every role and the sandbox in one process, on one port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from shardline.api.service import Api, open_api
from shardline.api.settings import ApiSettings
from shardline.gateway.service import Gateway, open_gateway
from shardline.gateway.settings import GatewaySettings
from shardline.runtime.serving import serving
from shardline.sandbox.service import Sandbox, open_sandbox
from shardline.sandbox.settings import SandboxSettings
from shardline.streams.service import open_streams
from shardline.streams.settings import StreamsSettings
from shardline.telemetry.health import health_routes
from shardline.topics.provision import ensure_topics


class PlatformSettings(ApiSettings, GatewaySettings, StreamsSettings, SandboxSettings):
    pass


@dataclass
class Platform:
    api: Api
    gateway: Gateway
    sandbox: Sandbox


@asynccontextmanager
async def open_platform(
    settings: PlatformSettings, listener: socket.socket
) -> AsyncIterator[Platform]:
    await asyncio.to_thread(ensure_topics, settings)
    async with AsyncExitStack() as stack:
        sandbox = await stack.enter_async_context(open_sandbox(settings))
        gateway = await stack.enter_async_context(open_gateway(settings))
        streams = await stack.enter_async_context(open_streams(settings))
        api = await stack.enter_async_context(open_api(settings))
        app = web.Application()
        app.add_routes(gateway.routes)
        app.add_routes(health_routes(lambda: None if streams.working else "rebalancing"))
        app.add_subapp("/api", api.app)
        app.add_subapp("/sandbox", sandbox.app)
        await stack.enter_async_context(serving(app, listener))
        stack.push_async_callback(gateway.close_sockets)
        yield Platform(api, gateway, sandbox)
