"""The `portal` role, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from shardline.connectors.actions import ActionClient
from shardline.portal import (
    commands,
    consent,
    developers,
    installations,
    operators,
    routing,
    signin,
)
from shardline.portal.oidc import Provider
from shardline.portal.settings import PortalSettings
from shardline.portal.visits import Services
from shardline.registry.store import open_registry
from shardline.telemetry.health import watch_stores
from shardline.telemetry.jobs import running

PAGES = tuple(
    page
    for module in (signin, consent, installations, commands, developers, operators)
    for page in module.PAGES
)


class Portal(NamedTuple):
    routes: list[web.RouteDef]
    """Add them at the root."""
    operators: set[int]
    """Starts as the setting. A local runtime adds a person that it has just made."""


@asynccontextmanager
async def open_portal(settings: PortalSettings) -> AsyncIterator[Portal]:
    """Needs the registry, not Kafka, the chat service or its provider. Raises `ShardlineError`.

    Its changes go to the registry's outbox, which the `api` role carries out.
    """
    async with (
        open_registry(settings) as registry,
        ActionClient(settings) as chat,
        Provider(settings) as provider,
        running(watch_stores(registry=lambda: registry.application(1))),
    ):
        services = Services(settings, registry, chat, provider, set(settings.operators or ()))
        yield Portal(routing.routes(services, PAGES), services.operators)
