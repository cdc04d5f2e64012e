import asyncio

import pytest

from shardline.registry.work import Destination, Join, Publish
from shardline.schemas.faults import ShardlineError
from shardline.schemas.flags import ALL_INTENTS, PRIVILEGED_INTENTS, TEXT_PERMISSIONS, Intent
from shardline.schemas.flags import Permission as P  # noqa: N817

SERVER = 1300000000004194304
ROOM = dict.fromkeys(Destination, 100)


async def drain(registry):
    """Do every row as a relay would with a willing chat service, and return what was published."""
    published = []
    while claims := await registry.outbox.claim(ROOM, (), 60):
        for claim in claims:
            if isinstance(claim.work, Join):
                await registry.outbox.joined(claim, claim.work, 777)
            else:
                await registry.outbox.finish(claim)
            if isinstance(claim.work, Publish):
                published.append(claim.work)
    return published


@pytest.fixture
async def bot(registry):
    application, _ = await registry.create_application("pinger", actor="test")
    await drain(registry)
    return application.id


async def test_a_token_names_its_application_with_or_without_the_prefix(registry):
    first, token = await registry.create_application("first", actor="test")
    second, other = await registry.create_application("second", actor="test")
    assert await registry.authenticate(token) == first
    assert await registry.authenticate(f"Bot {token}") == first
    assert await registry.authenticate(other) == second
    assert await registry.applications() == [first, second]
    assert await registry.application(first.id) == first


async def test_garbage_is_no_token(registry):
    _, token = await registry.create_application("first", actor="test")
    for garbage in (None, 7, b"x", [], "", "Bot ", "..", "\0", "\ud800", "é" * 10**5, token[:-1]):
        assert await registry.authenticate(garbage) is None


async def test_a_reset_ends_the_old_token(registry):
    application, old = await registry.create_application("first", actor="test")
    new = await registry.reset_token(application.id, actor="ada")
    assert await registry.authenticate(old) is None
    assert (await registry.authenticate(new)).token_generation == application.token_generation + 1
    published = await drain(registry)
    assert [(p.entry.version, p.entry.application.token_generation) for p in published] == [
        (1, 1),
        (2, 2),
    ]
    assert (published[1].audit.actor, published[1].audit.action) == ("ada", "token.reset")


@pytest.mark.parametrize("name", ["x'); DROP TABLE outbox;--", "%s :name ?", "Zoë 👩‍🔬"])
async def test_a_name_stays_text(registry, name):
    application, _ = await registry.create_application(name, actor="test")
    assert (await registry.application(application.id)).name == name


async def test_bad_input_is_refused_and_changes_nothing(registry, bot):
    calls = [
        (registry.create_application, (" ",), "1 to 32"),
        (registry.create_application, ("x" * 33,), "1 to 32"),
        (registry.create_application, ("a\0b",), "printable"),
        (registry.create_application, ("a\udc80",), "printable"),
        (registry.reset_token, (5,), "no application 5"),
        (registry.approve_intents, (bot, 1 << 40), "not intents"),
        (registry.approve_intents, (2**70, 0), "no application"),
        (registry.install, (5, SERVER, 0), "no application 5"),
        (registry.install, (bot, 0, 0), "server's id"),
        (registry.install, (bot, SERVER, -1), "bit set"),
        (registry.install, (bot, SERVER, 2**63), "bit set"),
        (registry.revoke, (bot, SERVER), "not installed"),
    ]
    for call, arguments, reason in calls:
        with pytest.raises(ShardlineError, match=reason):
            await call(*arguments, actor="test")
    assert await registry.outbox.is_empty()
    assert await registry.installations() == []
    assert await registry.application(2**70) is None
    assert await registry.installation(bot, 2**70) is None


async def test_only_privileged_intents_are_approved_and_they_set_the_flags(registry):
    made, _ = await registry.create_application("a", actor="test", approved_intents=ALL_INTENTS)
    assert made.approved_intents == PRIVILEGED_INTENTS
    assert made.flags == 1 << 12 | 1 << 14 | 1 << 18
    changed = await registry.approve_intents(made.id, Intent.MESSAGE_CONTENT, actor="test")
    assert changed.flags == 1 << 18


async def test_an_installation_is_active_and_revoked_only_once_published(registry, bot):
    made = await registry.install(bot, SERVER, TEXT_PERMISSIONS, actor="test")
    assert made.status == "installing"
    assert await registry.installation(bot, SERVER) == made
    await drain(registry)
    assert (await registry.installation(bot, SERVER)).status == "active"
    revoking = await registry.revoke(bot, SERVER, actor="test")
    assert (revoking.status, revoking.generation, revoking.floor) == ("revoking", 2, 2)
    await drain(registry)
    assert (await registry.revoke(bot, SERVER, actor="test")).status == "revoked"
    assert await registry.outbox.is_empty()


async def test_approval_regrants_live_installations_and_withdrawal_raises_the_floor(registry, bot):
    for server in (1, 2, 3):
        await registry.install(bot, server, P.VIEW_CHANNEL, actor="test")
    await registry.revoke(bot, 3, actor="test")
    await drain(registry)
    for intents, generation, floor in (
        (Intent.MESSAGE_CONTENT, 2, 0),
        (Intent.GUILD_MEMBERS, 3, 3),
    ):
        await registry.approve_intents(bot, intents, actor="test")
        grants = [p.grant for p in await drain(registry) if p.grant]
        assert [(g.approved_intents, g.generation, g.floor, g.joined_at) for g in grants] == [
            (intents, generation, floor, 777)
        ] * 2
    await registry.approve_intents(bot, Intent.GUILD_MEMBERS, actor="test")
    assert await registry.outbox.is_empty()


async def test_sessions_add_up_their_intents_and_learn_the_live_servers(registry, bot):
    for server in (1, 2):
        await registry.install(bot, server, 0, actor="test")
    await registry.revoke(bot, 2, actor="test")
    await drain(registry)
    await registry.install(bot, 3, 0, actor="test")
    lists = await asyncio.gather(*(registry.declare_session(bot, bit) for bit in Intent))
    assert lists == [[1, 3]] * len(Intent)
    assert await registry.count_servers(bot) == 2
    claims = await registry.outbox.claim(ROOM, (), 60)
    assert {claim.declared_intents for claim in claims} == {ALL_INTENTS}


async def test_changes_made_at_once_each_get_a_generation_and_are_published_in_order(registry, bot):
    made = await asyncio.gather(
        *(registry.install(bot, SERVER, bits << 4, actor="test") for bits in range(12))
    )
    assert sorted(one.generation for one in made) == list(range(1, 13))
    assert [p.entry.version for p in await drain(registry) if p.entry] == list(range(1, 13))


async def test_installations_are_listed_by_application_or_by_server(registry, bot):
    other, _ = await registry.create_application("other", actor="test")
    for application_id, server in ((bot, 1), (bot, 2), (other.id, 2)):
        await registry.install(application_id, server, 0, actor="test")
    assert [one.server_id for one in await registry.installations(bot)] == [1, 2]
    in_two = await registry.installations(server_id=2)
    assert [one.application_id for one in in_two] == [bot, other.id]
