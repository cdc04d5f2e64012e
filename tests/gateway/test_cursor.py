from shardline.gateway.cursor import Checkpoint, Cursor, Item
from shardline.schemas.deliveries import Effect, Entry


def test_a_new_install_is_announced_though_a_late_batch_left_the_server_open():
    cursor = Cursor("s", 0, (0, 1), Checkpoint(1, 0, {}, {}))

    def install(offset):
        entry = Entry(offset, 0, 0, 0, 5, Effect.OPEN, "GUILD_CREATE", 0, 0, b'{"id":"5"}')
        return cursor.take(Item("commits/0", entry)) is not None

    assert [install(offset) for offset in (10, 10, 30, 10)] == [True, False, True, False]
    assert cursor.sequence == 3
