"""Who is calling, and whether they may call now: tokens, bans and rate limits."""

import hashlib
import math
from dataclasses import dataclass, field
from http import HTTPStatus

from aiohttp import web

from shardline.api import refusals
from shardline.api.bans import Bans
from shardline.api.calls import Caller, Route, Services
from shardline.api.limits import Limit, Limiter
from shardline.api.refusals import RefusalError
from shardline.connectors.addresses import client_address
from shardline.registry.applications import Application
from shardline.registry.tokens import strip_prefix
from shardline.schemas.codes import ErrorCode
from shardline.schemas.ids import parse_id
from shardline.telemetry import metrics

_MAJOR = ("channel_id", "guild_id", "webhook_id")
_INVALID = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)


@dataclass
class Visit:
    """What the gate has learnt of one request."""

    address: str
    token: str | None = None
    """A digest, and only of a token that is real: forged ones would each cost a counter."""
    bot: Application | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def caller(self) -> str:
        return self.address if self.bot is None else f"bot:{self.bot.id}"


def too_many(
    seconds: float, scope: str, reason: str = "You are being rate limited."
) -> RefusalError:
    refusal = RefusalError(HTTPStatus.TOO_MANY_REQUESTS, ErrorCode.GENERAL, reason)
    refusal.body |= {"retry_after": round(seconds, 3), "global": scope == "global"}
    # Without `Via`, discord.py and JDA take it for a block by a proxy, and give up.
    refusal.headers = {
        "Retry-After": str(math.ceil(seconds)),
        "Via": "1.1 shardline",
        "X-RateLimit-Scope": scope,
    }
    if scope == "global":  # discord.js reads any value, "false" too, as true
        refusal.headers["X-RateLimit-Global"] = "true"
    return refusal


class Gate:
    def __init__(self, services: Services, limiter: Limiter, bans: Bans) -> None:
        self._settings, self._registry = services.settings, services.registry
        self._limiter = limiter
        self._bans = bans

    def receive(self, request: web.Request) -> Visit:
        forwarded = request.headers.getall("X-Forwarded-For", ())
        address = client_address(request.remote, forwarded, self._settings.trusted_proxies)
        return Visit(f"address:{address}")

    async def admit(self, visit: Visit, request: web.Request, route: Route) -> None:
        """Raises `RefusalError`. A banned caller costs no store anything."""
        given = request.headers.get("Authorization", "") if route.caller is Caller.BOT else ""
        token = f"token:{_digest(strip_prefix(given))}"
        if left := max(map(self._bans.seconds_left, (visit.address, token))):
            reason = "You are banned for a while, after too many invalid requests (401, 403, 429)."
            refusal = too_many(left, "global", reason)
            visit.address = ""  # the ban must not prolong itself
            raise refusal
        if route.caller is Caller.BOT:
            visit.bot = await self._registry.authenticate(given)
            if visit.bot is None:
                raise RefusalError(HTTPStatus.UNAUTHORIZED, ErrorCode.GENERAL, "401: Unauthorized")
            visit.token = token
            if visit.bot.suspended:
                raise refusals.no_access("the application is suspended")
        await self._count(visit, request, route)

    def dismiss(self, visit: Visit, refusal: RefusalError) -> None:
        guessed = visit.bot is None and refusal.body["code"] == ErrorCode.UNKNOWN_WEBHOOK
        blameless = refusal.headers.get("X-RateLimit-Scope") == "shared"
        if visit.address and not blameless and (guessed or refusal.status in _INVALID):
            metrics.INVALID_REQUESTS.inc()
            for subject in filter(None, (visit.address, visit.token)):
                self._bans.count(subject)

    async def _count(self, visit: Visit, request: web.Request, route: Route) -> None:
        bot, bucket, steps = visit.bot, route.bucket, request.match_info
        # By its number, or leading zeros would make new buckets.
        major = next((parse_id(steps[name]) for name in _MAJOR if name in steps), 0)
        owner = _digest(steps["webhook_token"]) if "webhook_token" in steps else visit.caller
        factor = self._settings.bucket_factor * (bot.bucket_factor if bot else 1)
        ceiling = (bot and bot.requests_per_second) or self._settings.requests_per_second
        verdict = await self._limiter.admit(
            Limit(f"{owner}:{bucket.id}:{major}", bucket.limit * factor, bucket.seconds),
            Limit(visit.caller, ceiling, 1),
        )
        standing = verdict.bucket
        visit.headers = {
            "X-RateLimit-Bucket": bucket.id,
            "X-RateLimit-Limit": str(standing.limit),
            "X-RateLimit-Remaining": str(standing.remaining),
            "X-RateLimit-Reset": f"{standing.reset_ms / 1000:.3f}",
            "X-RateLimit-Reset-After": f"{standing.wait_ms / 1000:.3f}",
            # twilight records a limit only if this is there.
            "X-RateLimit-Scope": "user",
        }
        if verdict.refused_by is not None:
            metrics.RATE_LIMITED.labels("global" if verdict.is_global else bucket.id).inc()
            raise too_many(
                verdict.refused_by.wait_ms / 1000, "global" if verdict.is_global else "user"
            )


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:32]
