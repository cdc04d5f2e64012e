import asyncio

import pytest

from shardline.schemas.faults import ShardlineError
from shardline.schemas.state import (
    STATE,
    Channel,
    Installation,
    Kind,
    Part,
    Role,
    Server,
    Standing,
    StateEntry,
)
from shardline.topics.catalogue import Catalogue
from shardline.topics.lanes import partition_of
from shardline.topics.producer import Producer, Record
from shardline.topics.provision import ensure_topics
from shardline.topics.replica import open_replica
from shardline.topics.settings import KafkaSettings
from tests.support.chat import new_id


def provisioned(kafka):
    settings = KafkaSettings(
        kafka=kafka, topic_prefix=f"t{new_id()}.", partitions=2, delivery_topics=1
    )
    ensure_topics(settings)
    return settings


@pytest.fixture(scope="module")
def settings(kafka):
    return provisioned(kafka)


@pytest.fixture
def server_id():
    return new_id()


@pytest.fixture
async def write(settings, server_id):
    topic = Catalogue(settings).state.name
    async with Producer(settings) as producer:

        async def send(kind, id_, offset, body):
            entry = StateEntry.of(server_id, kind, id_, offset, body)
            partition = partition_of(b"%d" % server_id, settings.partitions)
            await producer.send([Record(topic, entry.key, STATE.encode(entry), partition)])
            return entry

        yield send


def unsettled(replica, server_id):
    return [entry for entry in replica.unsettled() if entry.server_id == server_id]


async def test_it_opens_caught_up_and_then_follows(settings, write, server_id, tmp_path):
    await write(Kind.SERVER, server_id, 1, Server(Standing.READY))
    await write(Kind.CHANNEL, server_id + 1, 1, Channel(server_id + 1))
    await write(Kind.PART, 0, 1, Part("staged", 2, b"x"))
    async with open_replica(settings, tmp_path) as replica:
        state = replica.server_of_channel(server_id + 1)
        assert (state.id, state.server.standing, state.parts) == (server_id, Standing.READY, {})
        assert replica.server_of_channel((server_id + 1) // 10) is None
        assert replica.server(server_id // 10).size == 1
        await write(Kind.ROLE, 5, 2, Role(5, 8))
        await write(Kind.CHANNEL, server_id + 1, 2, None)
        await replica.catch_up()
        assert replica.server(server_id).roles == {5: Role(5, 8)}
        assert replica.server_of_channel(server_id + 1) is None


async def test_a_late_write_of_an_older_entry_loses(settings, write, server_id, tmp_path):
    for id_, offset, body in (
        (5, 9, Role(5, 0)),
        (5, 8, Role(5, 8)),
        (6, 9, None),
        (6, 8, Role(6, 8)),
    ):
        await write(Kind.ROLE, id_, offset, body)
    async with open_replica(settings, tmp_path) as replica:
        assert replica.server(server_id).roles == {5: Role(5, 0)}


async def test_entries_stay_unsettled_across_restarts_until_settled(
    settings, write, server_id, tmp_path
):
    await write(Kind.INSTALLATION, 1, 1, Installation(1, active=True))
    await write(Kind.INSTALLATION, 2, 1, Installation(2, ended_by="revoke"))
    kicked = await write(Kind.INSTALLATION, 3, 1, Installation(3, ended_by="kick"))
    wanted = await write(Kind.SERVER, server_id, 1, Server(wants_snapshot=True))
    async with open_replica(settings, tmp_path) as replica:
        assert unsettled(replica, server_id) == [kicked, wanted]
        replica.settle(kicked)
    async with open_replica(settings, tmp_path) as replica:
        assert unsettled(replica, server_id) == [wanted]
        told = asyncio.Event()
        replica.on_unsettled = told.set
        again = await write(Kind.SERVER, server_id, 2, Server(wants_snapshot=True))
        await told.wait()
        replica.settle(wanted)
        assert unsettled(replica, server_id) == [again]
        await write(Kind.SERVER, server_id, 3, Server(Standing.READY))
        await replica.catch_up()
        assert unsettled(replica, server_id) == []


async def test_a_copy_of_another_topic_is_thrown_away(settings, write, server_id, tmp_path, kafka):
    await write(Kind.ROLE, 5, 1, Role(5, 8))
    async with open_replica(settings, tmp_path) as replica:
        assert replica.server(server_id).roles
    async with open_replica(await asyncio.to_thread(provisioned, kafka), tmp_path) as replica:
        assert not replica.server(server_id).roles


async def test_a_folder_in_use_is_one_clear_error(settings, tmp_path):
    async with open_replica(settings, tmp_path):
        with pytest.raises(ShardlineError, match="cannot open the state replica in"):
            async with open_replica(settings, tmp_path):
                pass


async def test_an_unreadable_entry_stops_it_rather_than_being_skipped(kafka, tmp_path):
    settings = await asyncio.to_thread(provisioned, kafka)
    async with Producer(settings) as producer:
        await producer.send([Record(Catalogue(settings).state.name, b"1/role/1", b"junk", 0)])
    with pytest.raises(ShardlineError, match="cannot read state"):
        async with open_replica(settings, tmp_path):
            pass
