"""Serving the route table: token, ids, body and permission, and every failure as JSON."""

from functools import partial
from http import HTTPStatus
from typing import Any

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from shardline.api import refusals
from shardline.api.authority import Place
from shardline.api.bodies import read_json
from shardline.api.calls import Call, Route, Services
from shardline.api.refusals import FieldError, RefusalError
from shardline.api.routes import ROUTES, VERSIONS
from shardline.connectors.actions import ChatRefusedError, ChatUnavailableError
from shardline.registry.applications import Application
from shardline.registry.store import RegistryUnavailableError
from shardline.schemas import json_text
from shardline.schemas.codes import ErrorCode
from shardline.schemas.ids import parse_id
from shardline.schemas.shape import MisfitError

log = structlog.get_logger()


def application(services: Services) -> web.Application:
    app = web.Application(middlewares=[_explain])
    for version in VERSIONS:
        for route in ROUTES:
            handler = partial(_serve, services, route)
            app.router.add_route(route.method, f"/{version}{route.path}", handler)
    return app


async def _serve(services: Services, route: Route, request: web.Request) -> web.Response:
    bot = None if route.public else await _caller(services, request)
    ids = {name: _id(name, written) for name, written in request.match_info.items()}
    body = None
    if route.body is not None:
        settings = services.settings
        given = await read_json(request, settings.request_bytes, settings.request_timeout)
        body = route.body(given)
    # After the body, so that a slow upload cannot carry a permission past its revocation.
    place = None if bot is None else await _place(services, bot, ids)
    if place is not None:
        refusals.require(place.permissions, route.permission)
    return _json(HTTPStatus.OK, await route.handle(Call(services, ids, bot, place, body)))


async def _caller(services: Services, request: web.Request) -> Application:
    bot = await services.registry.authenticate(request.headers.get("Authorization"))
    if bot is None:
        raise RefusalError(HTTPStatus.UNAUTHORIZED, ErrorCode.GENERAL, "401: Unauthorized")
    if bot.suspended:
        raise refusals.no_access("the application is suspended")
    return bot


def _id(name: str, written: str) -> int:
    parsed = parse_id(written)
    if parsed is None:
        raise FieldError("NUMBER_TYPE_COERCE", "expected an id from 1 to 2**63 - 1").within(name)
    return parsed


async def _place(services: Services, bot: Application, ids: dict[str, int]) -> Place | None:
    if ids.get("application_id", bot.id) != bot.id:
        raise refusals.no_access("the token belongs to another application")
    if "channel_id" in ids:
        return await services.authority.in_channel(bot.id, ids["channel_id"])
    if "guild_id" in ids:
        return await services.authority.in_server(bot.id, ids["guild_id"])
    return None


@web.middleware
async def _explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        refusal = _as_refusal(error)
        response = _json(refusal.status, refusal.body)
        if isinstance(error, web.HTTPMethodNotAllowed):
            response.headers["Allow"] = error.headers["Allow"]
        return response


def _as_refusal(error: Exception) -> RefusalError:
    match error:
        case RefusalError():
            return error
        case MisfitError():
            return refusals.invalid_form(error)
        case web.HTTPNotFound():
            return refusals.not_supported("This route", error.status)
        case web.HTTPMethodNotAllowed():
            return refusals.not_supported("This method on this route", error.status)
        case ChatRefusedError(status=HTTPStatus.NOT_IMPLEMENTED):
            reason = f"This action is not supported by the chat service: {error.message}"
            return RefusalError(HTTPStatus.BAD_REQUEST, ErrorCode.GENERAL, reason)
        case ChatRefusedError():
            return RefusalError(error.status, error.code, error.message)
        case ChatUnavailableError() | RegistryUnavailableError():
            # The cause names the platform's own hosts, so it is for the log alone.
            log.warning("a request failed", error=str(error))
            part = "chat service" if isinstance(error, ChatUnavailableError) else "registry"
            return refusals.unavailable(f"the {part} is not answering")
    log.error("a request failed unexpectedly", exc_info=error)
    status = HTTPStatus.INTERNAL_SERVER_ERROR
    return RefusalError(status, ErrorCode.GENERAL, "500: Internal Server Error")


def _json(status: int, body: Any) -> web.Response:
    # With a charset after the type, discord.py and py-cord take the body for plain text.
    return web.Response(status=status, body=json_text.encode(body), content_type="application/json")
