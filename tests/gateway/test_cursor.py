from shardline.gateway.cursor import Checkpoint, Cursor, Item, Membership
from shardline.schemas.deliveries import Effect, Entry
from shardline.schemas.flags import Intent
from shardline.schemas.json_text import encode
from tests.entitlement.servers import BOT, OTHER_BOT, message, user


def test_a_new_install_is_announced_though_a_late_batch_left_the_server_open():
    cursor = Cursor(1, "s", 0, (0, 1), Checkpoint(1, 0, {}, {}))

    def install(offset):
        entry = Entry(offset, 0, 0, 0, 5, Effect.OPEN, "GUILD_CREATE", 0, 0, b'{"id":"5"}')
        return cursor.take(Item("commits/0", entry)) is not None

    assert [install(offset) for offset in (10, 10, 30, 10)] == [True, False, True, False]
    assert cursor.sequence == 3


def test_sessions_without_the_content_intent_share_a_redaction_unless_they_are_mentioned():
    sent = message("canary", mentions=[user(BOT)])
    needs = Intent.GUILD_MESSAGES | Intent.MESSAGE_CONTENT
    item = Item(
        "commits/0", Entry(0, 0, 0, 0, 5, Effect.EVENT, "MESSAGE_CREATE", needs, 0, encode(sent))
    )

    def take(bot, intents):
        start = Checkpoint(1, 0, {}, {5: Membership.OPEN})
        return Cursor(bot, "s", intents, (0, 1), start).take(item)

    assert b"canary" in take(OTHER_BOT, needs).plain
    assert b"canary" not in take(OTHER_BOT, Intent.GUILD_MESSAGES).plain
    assert b"canary" in take(BOT, Intent.GUILD_MESSAGES).plain
    assert take(OTHER_BOT, Intent.GUILD_MESSAGES) is take(7, Intent.GUILD_MESSAGES)
    assert take(BOT, Intent.MESSAGE_CONTENT) is None
