"""Reading a request's JSON, bare or in a form's `payload_json`, within a size and a deadline."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError

from shardline.api.refusals import RefusalError, invalid_form, not_supported
from shardline.schemas import json_text
from shardline.schemas.codes import ErrorCode
from shardline.schemas.faults import MalformedError
from shardline.schemas.shape import MisfitError

_FIELD = "payload_json"
_MOST_FIELDS = 32


async def read_json(request: web.Request, most_bytes: int, timeout: float) -> Any:
    """Raises `RefusalError`."""
    try:
        async with asyncio.timeout(timeout):
            raw = await _json_text(request, most_bytes)
    except TimeoutError:
        reason = f"The request body did not arrive within {timeout:g} s"
        raise RefusalError(HTTPStatus.REQUEST_TIMEOUT, ErrorCode.GENERAL, reason) from None
    # aiohttp's multipart reader reports a broken body with any of the last four.
    except (
        web.RequestPayloadError,
        ConnectionError,
        HttpProcessingError,
        ValueError,
        RuntimeError,
        AssertionError,
    ):
        raise invalid_form(MisfitError("the body does not match its headers")) from None
    if raw is None:
        raise invalid_form(MisfitError("is required").within(_FIELD))
    try:
        return json_text.decode(raw)
    except MalformedError as error:
        reason = f"The request body contains invalid JSON: {error}"
        raise RefusalError(HTTPStatus.BAD_REQUEST, ErrorCode.INVALID_JSON, reason) from None


async def _json_text(request: web.Request, most_bytes: int) -> bytes | None:
    if request.content_type == "application/json":
        return await _bounded(request.content.readany, request.content.at_eof, most_bytes)
    if request.content_type == "multipart/form-data":
        return await _from_parts(request, most_bytes)
    if request.content_type == "application/x-www-form-urlencoded":
        raw = await _bounded(request.content.readany, request.content.at_eof, most_bytes)
        fields = dict(parse_qsl(raw.decode(), errors="strict", max_num_fields=_MOST_FIELDS))
        return fields[_FIELD].encode() if _FIELD in fields else None
    expected = "application/json, multipart/form-data or application/x-www-form-urlencoded"
    raise invalid_form(MisfitError(f"expected a Content-Type of {expected}"))


async def _from_parts(request: web.Request, most_bytes: int) -> bytes | None:
    reader, found = await request.multipart(), None
    for _ in range(_MOST_FIELDS):
        part = await reader.next()
        if part is None:
            return found
        if not isinstance(part, BodyPartReader) or (part.name != _FIELD and part.filename):
            raise not_supported("File uploads")
        raw = await _bounded(part.read_chunk, part.at_eof, most_bytes)
        if part.name == _FIELD:
            found = raw
    raise invalid_form(MisfitError(f"the form has {_MOST_FIELDS} parts or more"))


async def _bounded(
    read: Callable[[], Awaitable[bytes]], at_end: Callable[[], bool], most_bytes: int
) -> bytes:
    raw = bytearray()
    while not at_end():
        raw += await read()
        if len(raw) > most_bytes:
            reason = f"Request entity too large: the limit is {most_bytes:,} bytes"
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            raise RefusalError(status, ErrorCode.REQUEST_TOO_LARGE, reason)
    return bytes(raw)
