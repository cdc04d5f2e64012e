"""What happens to sessions, on the `activity` topic. A record that Kafka cannot take is dropped."""

import os
import socket

from shardline.gateway.summaries import Identity
from shardline.schemas.ids import now_ms
from shardline.schemas.records import ACTIVITY, Activity
from shardline.telemetry import metrics
from shardline.topics.producer import Producer, Record


class ActivityLog:
    def __init__(self, producer: Producer, topic: str) -> None:
        self._producer = producer
        self._topic = topic
        self._node = f"{socket.gethostname()}:{os.getpid()}"

    def identified(self, who: Identity) -> None:
        self._write(who, "identified", detail=f"shard {who.shard[0]} of {who.shard[1]}")

    def resumed(self, who: Identity, away_ms: int | None) -> None:
        """The time away is unknown if the node that lost the socket did not live to note it."""
        if away_ms is not None:
            metrics.RECONNECT_TIME.observe(away_ms / 1000)
        self._write(who, "resumed", duration_ms=away_ms)

    def closed(self, who: Identity, code: int | None, reason: str) -> None:
        self._write(who, "closed", code=code, detail=reason)

    def degraded(self, who: Identity, degraded: bool) -> None:
        self._write(who, "degraded" if degraded else "recovered")

    def lost(self, who: Identity, reason: str) -> None:
        metrics.SESSIONS_LOST.labels(reason).inc()
        self._write(who, "lost", detail=reason)

    def _write(
        self,
        who: Identity,
        kind: str,
        *,
        code: int | None = None,
        duration_ms: int | None = None,
        detail: str = "",
    ) -> None:
        activity = Activity(
            who.application_id,
            now_ms(),
            kind,
            self._node,
            who.session_id,
            code=code,
            duration_ms=duration_ms,
            detail=detail,
        )
        key = b"%d" % who.application_id
        self._producer.send_if_possible(Record(self._topic, key, ACTIVITY.encode(activity)))
