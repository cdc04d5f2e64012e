"""How far a worker has come in each partition of `commits`, and what it missed."""

import contextlib
from collections.abc import Mapping

import structlog

from shardline.streams.aiokafka_internals import Share
from shardline.telemetry import metrics

log = structlog.get_logger()


class Progress:
    """It lasts for one assignment."""

    def __init__(self, offsets: Mapping[int, int]) -> None:
        self.offsets = dict(offsets)
        """For each partition, the offset before which nothing is left to process."""

    def begin(self, shares: Mapping[int, Share], processed: Mapping[int, int]) -> None:
        """`processed` is the worker's own count, which after a crash is ahead of the reading."""
        for partition, share in shares.items():
            expected = self.offsets[partition]
            first_lost = max(expected, processed.get(partition, 0))
            if share.start > first_lost:
                log.error(
                    "commits expired before they were read: the partition's servers may have"
                    " outdated permissions and installations",
                    partition=partition,
                    first_offset=first_lost,
                    last_offset=share.start - 1,
                )
                metrics.COMMITS_EXPIRED.inc(share.start - first_lost)
            elif share.start < expected:
                log.error(
                    "the commits topic ends before offsets that were already read: it was cut"
                    " or made anew, and its commits are skipped up to that offset",
                    partition=partition,
                    offset=expected,
                )
            _show_lag(partition, share, share.start)

    def finish(self, shares: Mapping[int, Share]) -> None:
        for partition, share in shares.items():
            self.offsets[partition] = share.end
            _show_lag(partition, share, share.end)

    def close(self) -> None:
        for partition in self.offsets:
            with contextlib.suppress(KeyError):
                metrics.STREAMS_LAG.remove(str(partition))


def _show_lag(partition: int, share: Share, reached: int) -> None:
    if share.log_end is not None:
        metrics.STREAMS_LAG.labels(str(partition)).set(max(0, share.log_end - reached))
