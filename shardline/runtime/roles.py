"""`shardline run ROLE`: one role in its own process, or in several."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field

from shardline.api.settings import ApiSettings
from shardline.egress.settings import EgressSettings
from shardline.gateway.settings import GatewaySettings
from shardline.interactions.settings import InteractionsSettings
from shardline.portal.settings import PortalSettings
from shardline.runtime.memory import settle
from shardline.runtime.processes import supervise
from shardline.runtime.serving import Stop, allow_open_files, bind, serving
from shardline.runtime.settings import load_settings
from shardline.sandbox.settings import SandboxSettings
from shardline.schemas.faults import ShardlineError
from shardline.streams.settings import StreamsSettings
from shardline.telemetry.health import health_routes, measure_requests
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
    """The port that bots or people reach a role on."""
    ops_port: int = Field(9470, ge=0, le=65535)
    """The port of `/healthz`, `/readyz` and `/metrics`. Keep it away from bots."""
    reuse_port: bool = False
    """Let a new process listen on `port` while the old one drains."""
    processes: int = Field(1, ge=1, le=256)
    """Processes that share `port`, for `gateway` and `api`."""
    stop_notice: float = Field(2, ge=0)
    """Seconds between failing `/readyz` and closing `port`, for a load balancer to notice."""


class Started(NamedTuple):
    app: web.Application | None = None
    why_unready: Callable[[], str | None] = lambda: None
    drain: Callable[[], Awaitable[None]] | None = None


# Each role imports only its own code: Faust alone takes a second and 30 MB.


@asynccontextmanager
async def _streams(settings: StreamsSettings) -> AsyncIterator[Started]:
    from shardline.streams.service import open_streams

    async with open_streams(settings) as streams:
        yield Started(why_unready=lambda: None if streams.working else "rebalancing")


@asynccontextmanager
async def _gateway(settings: GatewaySettings) -> AsyncIterator[Started]:
    from shardline.gateway.service import open_gateway

    async with open_gateway(settings) as gateway:
        app = web.Application()
        app.add_routes(gateway.routes)
        app.on_shutdown.append(lambda _: gateway.close_sockets())
        yield Started(app, drain=gateway.drain)


@asynccontextmanager
async def _api(settings: ApiSettings) -> AsyncIterator[Started]:
    from shardline.api.service import open_api

    async with open_api(settings) as api:
        app = web.Application(middlewares=[measure_requests])
        app.add_subapp("/api", api.app)
        yield Started(app)


@asynccontextmanager
async def _interactions(settings: InteractionsSettings) -> AsyncIterator[Started]:
    from shardline.interactions.service import open_interactions

    async with open_interactions(settings):
        yield Started()


@asynccontextmanager
async def _egress(settings: EgressSettings) -> AsyncIterator[Started]:
    from shardline.egress.service import open_egress

    async with open_egress(settings) as egress:
        yield Started(egress.app)


@asynccontextmanager
async def _portal(settings: PortalSettings) -> AsyncIterator[Started]:
    from shardline.portal.service import open_portal

    async with open_portal(settings) as portal:
        app = web.Application(middlewares=[measure_requests])
        app.add_routes(portal.routes)
        yield Started(app)


@asynccontextmanager
async def _sandbox(settings: SandboxSettings) -> AsyncIterator[Started]:
    from shardline.sandbox.service import open_sandbox

    async with open_sandbox(settings) as sandbox:
        app = web.Application(middlewares=[measure_requests])
        app.add_subapp("/sandbox", sandbox.app)
        yield Started(app)


class Role(NamedTuple):
    settings: type[BaseModel]
    open: Callable[[Any], AbstractAsyncContextManager[Started]]
    listens: bool = True
    multiplies: bool = False


ROLES = {
    "streams": Role(StreamsSettings, _streams, listens=False),
    "gateway": Role(GatewaySettings, _gateway, multiplies=True),
    "api": Role(ApiSettings, _api, multiplies=True),
    "interactions": Role(InteractionsSettings, _interactions, listens=False),
    "egress": Role(EgressSettings, _egress),
    "portal": Role(PortalSettings, _portal),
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
    if process.processes > 1 and not role.multiplies:
        raise ShardlineError(
            f"wrong setting processes: only gateway and api take more than 1, and this is {name}"
        )
    if process.processes > 1 and not process.port:
        raise ShardlineError("wrong setting port: several processes cannot share port 0")
    settings = load_settings(role.settings, config)
    configure_logs(process.log_level, process.log_format)
    allow_open_files()
    if role.listens:
        # Only to fail early. Held during the start, it would take bots that it cannot serve.
        bind(process.host, process.port, shared=process.reuse_port).close()
    with bind(process.host, process.ops_port) as ops:
        if process.processes == 1:
            await _serve(name, process, settings, ops, stop)
            return
        jobs = [partial(_serve_one, n, name, process, settings) for n in range(process.processes)]
        await supervise(name, jobs, ops, stop)


async def _serve_one(
    number: int,
    name: str,
    process: ProcessSettings,
    settings: BaseModel,
    ops: socket.socket,
    stop: Stop,
) -> None:
    configure_logs(process.log_level, process.log_format)
    steps = structlog.get_config()["processors"]
    structlog.configure([lambda _log, _level, line: {**line, "process": number}, *steps])
    if folder := getattr(settings, "data_dir", None):
        settings = settings.model_copy(update={"data_dir": folder / f"process-{number}"})
    await _serve(name, process, settings, ops, stop)


async def _serve(
    name: str, process: ProcessSettings, settings: BaseModel, ops: socket.socket, stop: Stop
) -> None:
    started: Started | None = None
    is_alone = process.processes == 1

    def why_unready() -> str | None:
        if stop.requested or started is None:
            return "stopping" if stop.requested else "starting"
        return started.why_unready()

    async with AsyncExitStack() as stack:
        health = web.Application()
        health.add_routes(health_routes(why_unready))
        await stack.enter_async_context(serving(health, ops))
        if isinstance(settings, KafkaSettings):
            await asyncio.to_thread(ensure_topics, settings)
        opened = await stack.enter_async_context(ROLES[name].open(settings))
        site = None
        if opened.app is not None:
            listener = bind(process.host, process.port, shared=process.reuse_port or not is_alone)
            site = await stack.enter_async_context(serving(opened.app, listener))
        started = opened
        settle()
        log.info("ready" if is_alone else "a process is ready", role=name)
        await stop.wait()
        if site is not None:
            await asyncio.sleep(process.stop_notice)
            await site.stop()
        if started.drain is not None:
            await started.drain()
