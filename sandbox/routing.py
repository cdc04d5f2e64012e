"""Serving a table of routes: the bearer token, parsing, one transaction each, and errors."""

import hmac
import sqlite3
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from typing import Any, NamedTuple

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import SecretStr

from shardline.connectors.actions import BOT_HEADER, KEY_FORM, KEY_HEADER
from shardline.sandbox import idempotency, servers
from shardline.sandbox.refusals import RefusalError, invalid
from shardline.sandbox.store import Store, Transaction
from shardline.schemas import json_text
from shardline.schemas.codes import ErrorCode
from shardline.schemas.faults import MalformedError
from shardline.schemas.ids import parse_id
from shardline.schemas.json_text import Payload
from shardline.schemas.shape import Shape

log = structlog.get_logger()

# A message and the one that it replies to must fit in one commit.
BODY_BYTES = 256 * 1024


class Route(NamedTuple):
    """`act` takes the transaction, then by name: the path's ids, `bot_id` and `form`.

    It runs only if the server that the path names exists. It gives the answer's body, or None.
    """

    method: str
    path: str
    act: Callable[..., Any]
    form: Shape | None = None
    """Of the JSON body, or of a GET's query."""
    status: int = HTTPStatus.OK
    as_bot: bool = False
    """The request must name the acting bot."""
    keyed: bool = False
    """The request must have an idempotency key."""


def application(store: Store, token: SecretStr, routes: Iterable[Route]) -> web.Application:
    expected = token.get_secret_value().encode()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        presented = given.encode(errors="surrogateescape")
        if scheme.lower() != "bearer" or not hmac.compare_digest(presented, expected):
            response = _error(HTTPStatus.UNAUTHORIZED, "the bearer token is absent or wrong")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        return await handler(request)

    app = web.Application(middlewares=[guard, _explain])
    for route in routes:
        app.router.add_route(route.method, route.path, _handler(store, route))
    return app


def _handler(store: Store, route: Route) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        ids = {name: _id(name, value) for name, value in request.match_info.items()}
        if route.as_bot:
            ids["bot_id"] = _id(BOT_HEADER, request.headers.get(BOT_HEADER))
        arguments: Payload = dict(ids)
        if route.form is not None:
            given = dict(request.query) if route.method == "GET" else await _body(request)
            arguments["form"] = route.form(given)
        identity = None
        if route.keyed:
            identity = " ".join([route.method, route.path, *map(str, ids.values()), _key(request)])
        body = await store.run(_perform, route, arguments, identity)
        return web.Response(status=route.status) if body is None else _json(route.status, body)

    return handle


def _perform(tx: Transaction, route: Route, arguments: Payload, identity: str | None) -> Any:
    def act() -> Any:
        if "server_id" in arguments:
            servers.get(tx, arguments["server_id"])
        return route.act(tx, **arguments)

    return act() if identity is None else idempotency.once(tx, identity, act)


def _id(name: str, written: str | None) -> int:
    parsed = parse_id(written)
    if parsed is None:
        raise invalid(f"{name}: expected an id from 1 to 2**63 - 1")
    return parsed


def _key(request: web.Request) -> str:
    key = request.headers.get(KEY_HEADER, "")
    if not KEY_FORM.fullmatch(key):
        raise invalid(f"{KEY_HEADER}: expected 1 to 128 visible ASCII characters")
    return key


async def _body(request: web.Request) -> Any:
    if request.content_type != "application/json":
        status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE
        raise RefusalError(status, "Content-Type must be application/json")
    try:
        # The application that mounts the sandbox bounds this read.
        raw = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None
    except web.RequestPayloadError:
        raise invalid("the body does not match its encoding", ErrorCode.INVALID_JSON) from None
    if len(raw) > BODY_BYTES:
        raise _too_large()
    try:
        return json_text.decode(raw)
    except MalformedError as error:
        raise invalid(f"cannot read the body: {error}", ErrorCode.INVALID_JSON) from None


def _too_large() -> RefusalError:
    reason = f"the body is larger than {BODY_BYTES:,} bytes"
    return RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason, ErrorCode.REQUEST_TOO_LARGE)


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RefusalError as refusal:
        return _error(refusal.status, str(refusal), refusal.code)
    except MalformedError as error:
        return _error(HTTPStatus.BAD_REQUEST, str(error), ErrorCode.INVALID_FORM_BODY)
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        response = _error(error.status, f"this route takes {allowed}")
        response.headers["Allow"] = allowed
        return response
    except web.HTTPNotFound as error:
        return _error(error.status, "there is no such route")
    except sqlite3.OperationalError as error:
        log.error("the sandbox's database failed", error=str(error))
        reason = f"the sandbox's database failed: {error}"
        return _error(HTTPStatus.SERVICE_UNAVAILABLE, reason, ErrorCode.SERVICE_UNAVAILABLE)


def _error(status: int, message: str, code: int = ErrorCode.GENERAL) -> web.Response:
    return _json(status, {"code": code, "message": message})


def _json(status: int, body: Any) -> web.Response:
    return web.Response(status=status, body=json_text.encode(body), content_type="application/json")
