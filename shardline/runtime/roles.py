"""`shardline run ROLE`: one role in its own process."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from shardline.api.service import open_api
from shardline.api.settings import ApiSettings
from shardline.gateway.service import open_gateway
from shardline.gateway.settings import GatewaySettings
from shardline.runtime.serving import Stop, bind, serving
from shardline.runtime.settings import load_settings
from shardline.sandbox.service import open_sandbox
from shardline.sandbox.settings import SandboxSettings
from shardline.schemas.faults import ShardlineError
from shardline.streams.service import open_streams
from shardline.streams.settings import StreamsSettings
from shardline.telemetry.logs import Format, Level, configure_logs
from shardline.topics.provision import ensure_topics
from shardline.topics.settings import KafkaSettings

log = structlog.get_logger()


class LogSettings(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    log_level: Level = "info"
    """`debug`, `info`, `warning` or `error`."""
    log_format: Format = "text"
    """`text` or `json`."""


class ProcessSettings(LogSettings):
    host: str = "127.0.0.1"
    """The address that a role listens on."""
    port: int = Field(8470, ge=0, le=65535)
    """The port that bots reach a role on."""


@asynccontextmanager
async def _streams(settings: StreamsSettings) -> AsyncIterator[None]:
    async with open_streams(settings):
        yield None


@asynccontextmanager
async def _gateway(settings: GatewaySettings) -> AsyncIterator[web.Application]:
    async with open_gateway(settings) as gateway:
        app = web.Application()
        app.add_routes(gateway.routes)
        app.on_shutdown.append(lambda _: gateway.close_sockets())
        yield app


@asynccontextmanager
async def _api(settings: ApiSettings) -> AsyncIterator[web.Application]:
    async with open_api(settings) as api:
        app = web.Application()
        app.add_subapp("/api", api.app)
        yield app


@asynccontextmanager
async def _sandbox(settings: SandboxSettings) -> AsyncIterator[web.Application]:
    async with open_sandbox(settings) as sandbox:
        app = web.Application()
        app.add_subapp("/sandbox", sandbox.app)
        yield app


class Role(NamedTuple):
    settings: type[KafkaSettings]
    open: Callable[[Any], AbstractAsyncContextManager[web.Application | None]]
    listens: bool = True


ROLES = {
    "streams": Role(StreamsSettings, _streams, listens=False),
    "gateway": Role(GatewaySettings, _gateway),
    "api": Role(ApiSettings, _api),
    "sandbox": Role(SandboxSettings, _sandbox),
}

KNOWN_SETTINGS = frozenset(ProcessSettings.model_fields).union(
    *(role.settings.model_fields for role in ROLES.values())
)


async def run_role(name: str, config: Path | None, stop: Stop) -> None:
    role = ROLES.get(name)
    if role is None:
        raise ShardlineError(f"there is no role {name!r}; the roles are {', '.join(ROLES)}")
    process = load_settings(ProcessSettings, config, known=KNOWN_SETTINGS)
    settings = load_settings(role.settings, config)
    configure_logs(process.log_level, process.log_format)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(bind(process.host, process.port)) if role.listens else None
        await asyncio.to_thread(ensure_topics, settings)
        app = await stack.enter_async_context(role.open(settings))
        if app is not None and listener is not None:
            await stack.enter_async_context(serving(app, listener))
        log.info("ready", role=name)
        await stop.wait()
