"""Every metric. No label takes a value that a stranger chooses."""

from prometheus_client import Counter, Gauge, Histogram

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.12, 0.25, 0.5, 0.8, 2, 5, 15, 60)

COMMITS = Counter("shardline_commits", "Commits read by the stream workers.")
COMMITS_REFUSED = Counter("shardline_commits_refused", "Commits sent to dead-letters.", ["reason"])
COMMITS_FORWARDED = Counter(
    "shardline_commits_forwarded", "Commits moved to the partition that their key gives."
)
COMMITS_WITHHELD = Counter(
    "shardline_commits_withheld", "Events that went to nobody because their server was stale."
)
STATE_REPAIRS = Counter(
    "shardline_state_repairs", "State entries written again after a former owner overtook them."
)

SESSIONS = Gauge("shardline_sessions", "Sessions with an open socket on this node.")
DISPATCHES = Counter("shardline_dispatches", "Numbered events queued for a socket.")
DISPATCHES_WITHHELD = Counter(
    "shardline_dispatches_withheld", "Events that were numbered, then withheld after a revocation."
)
CLOSES = Counter("shardline_closes", "Sockets that the gateway closed.", ["code"])
IDENTIFIES = Counter("shardline_identifies", "IDENTIFY frames.", ["outcome"])
RESUMES = Counter("shardline_resumes", "RESUME frames.", ["outcome"])
LANE_DELAY = Histogram(
    "shardline_lane_delay_seconds",
    "From a commit's timestamp until the gateway read it, for the oldest entry of each record.",
    buckets=_LATENCY_BUCKETS,
)
