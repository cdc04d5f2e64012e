"""The `api` role, put together: the REST routes, the outbox relay and the settling jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from shardline.api.authority import Authority
from shardline.api.calls import Services
from shardline.api.relay import Relay
from shardline.api.routing import application
from shardline.api.settings import ApiSettings
from shardline.api.settling import EndedInstallations, WantedSnapshots
from shardline.connectors.actions import ActionClient
from shardline.registry.store import Registry, open_registry
from shardline.telemetry.jobs import raise_when, running
from shardline.topics.catalogue import Catalogue
from shardline.topics.producer import Producer
from shardline.topics.provision import ensure_topics
from shardline.topics.replica import StateReplica, open_replica


class Api(NamedTuple):
    app: web.Application
    """Mount it at `/api`."""
    registry: Registry
    replica: StateReplica


@asynccontextmanager
async def open_api(settings: ApiSettings) -> AsyncIterator[Api]:
    """Needs Kafka and the registry, but not the chat service. Raises `ShardlineError`."""
    await asyncio.to_thread(ensure_topics, settings)
    async with (
        open_registry(settings) as registry,
        ActionClient(settings) as chat,
        Producer(settings) as producer,
        open_replica(settings, settings.data_dir / "replica") as replica,
    ):
        relay = Relay(registry, producer, Catalogue(settings), chat, settings.outbox_lease)
        ended = EndedInstallations(replica, registry)
        snapshots = WantedSnapshots(replica, chat, settings.snapshot_rate)

        def wake() -> None:
            ended.wake()
            snapshots.wake()

        replica.on_unsettled = wake
        authority = Authority(registry, replica, settings.replica_patience)
        app = application(Services(settings, registry, authority, chat))
        jobs = (relay.run(), ended.run(), snapshots.run(), raise_when(replica.tail.failure))
        async with running(*jobs):
            yield Api(app, registry, replica)
