import pytest

from shardline.gateway.history import SEGMENT_BYTES, History
from shardline.topics.tail import Fetched

PLACE, RECORDS = ("deliveries.0", 0), 8


class CountingArchive:
    reads = 0

    async def read(self, _place, start, _end, _most_bytes):
        self.reads += 1
        return [Fetched(start, None, bytes(SEGMENT_BYTES))]


@pytest.mark.parametrize(("replay_bytes", "reads"), [(2**30, RECORDS), (0, 10 * RECORDS)])
async def test_a_herd_shares_one_reading_of_more_than_the_usual_bound(replay_bytes, reads):
    archive = CountingArchive()
    history = History(archive, 2 * SEGMENT_BYTES, replay_bytes)
    for _ in range(10):
        history.expect_replay()
    for _ in range(10):
        for offset in range(RECORDS):
            assert (await history.segment_at(PLACE, offset, RECORDS)).first == offset
    assert archive.reads == reads
