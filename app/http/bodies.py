"""Reads requests as they really come: with any content type, and in any Unicode encoding."""

import itertools
import json
import re
import time
from collections.abc import AsyncIterator
from typing import Any, cast

import msgspec
from litestar import Request

from app.concurrency import Budget, in_thread_if
from app.errors import InvalidError, TooLargeError, UnauthorizedError, UnavailableError
from app.http import contract
from app.sandbox.languages import LANGUAGES, Languages
from app.store.paging import MAX_PAGE, Page
from app.units import MIB, atomic

Incoming = Request[Any, Any, Any]

SMALL_BODY = 128 * 1024
# Room for 16 MiB of files in base64, beside code and stdin.
LARGE_BODY = 32 * MIB
# Parsed, an empty list takes twenty times the room that it did as text.
_MAX_VALUES = 20_000
_MAX_DEPTH = 64
_WHOLE_BODY_SECONDS = 120
# Large bodies stay in memory until their requests end, so together they have a limit.
_ROOM = Budget(256 * MIB)


def give_back_room(scope: dict[str, Any]) -> None:
    _ROOM.give_back(scope.pop("room", 0))


def is_large(request: Incoming) -> bool:
    """Whether the body that was read is worth handling off the event loop."""
    return "room" in request.scope


async def chunks(request: Incoming, limit: int) -> AsyncIterator[bytes]:
    """The body as it arrives. The listener disconnects a client that sends it too slowly."""
    size, more = 0, True
    declared = int(request.headers.get("content-length") or 0)
    while more and max(size, declared) <= limit:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InvalidError("incomplete_body", "The body stopped before its end.")
        size, more = size + len(message["body"]), message.get("more_body", False)
        if size <= limit:
            yield message["body"]
    if max(size, declared) > limit:
        raise TooLargeError("too_large", f"This request's body may be at most {limit} bytes.")


async def read_bytes(request: Incoming, limit: int) -> bytearray:
    body, scope = bytearray(), cast(dict[str, Any], request.scope)
    deadline = time.monotonic() + _WHOLE_BODY_SECONDS
    async for chunk in chunks(request, limit):
        body += chunk
        if len(body) > SMALL_BODY:
            if time.monotonic() > deadline:
                message = f"A body must arrive within {_WHOLE_BODY_SECONDS} seconds."
                raise InvalidError("incomplete_body", message)
            if not _ROOM.take(len(chunk)):
                raise UnavailableError("busy", "Too many large requests are here at once.")
            scope["room"] = scope.get("room", 0) + len(chunk)
    return body


def _check_shape(text: str) -> None:
    """Refuses JSON that is too deep or has too many values, before parsing spends memory on it."""
    if text.count("[") + text.count("{") <= _MAX_DEPTH and text.count(",") <= _MAX_VALUES:
        return
    # Without its escaped quotes, every other piece between quotes is the inside of a string.
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * _MAX_VALUES + 2)
    bare, strings = "".join(pieces[::2]), len(pieces) // 2
    brackets = itertools.islice(re.finditer(r"[][{}]", bare), 2 * _MAX_VALUES + 1)
    depths = list(itertools.accumulate(1 if each[0] in "[{" else -1 for each in brackets))
    if max(depths, default=0) > _MAX_DEPTH:
        raise InvalidError("invalid_json", f"The body is nested too deeply: {_MAX_DEPTH} at most.")
    if max(strings, len(depths), 2 * bare.count(",")) > 2 * _MAX_VALUES:
        raise TooLargeError("too_large", f"A body may hold at most {_MAX_VALUES} JSON values.")


def parse_object(body: bytes | bytearray) -> dict[str, Any] | None:
    """None for no body or `{}`, which is how a catalog asks for the price."""
    try:
        text = body.decode(json.detect_encoding(body))
        if not text or text.isspace():
            return None
        _check_shape(text)
        fields = json.loads(text, parse_constant=int)
        if "\\u" in text:
            msgspec.json.encode(fields)  # Fails on half a surrogate pair, which no file can hold.
    except UnicodeError:
        raise InvalidError("invalid_json", "The body must be valid Unicode, in UTF-8.") from None
    except ValueError as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "a number is out of range"
        raise InvalidError("invalid_json", f"The body must be JSON: {cause}.") from None
    if not isinstance(fields, dict):
        raise InvalidError("invalid_json", "The body must be a JSON object.")
    return fields or None


async def read_object(request: Incoming, limit: int = SMALL_BODY) -> dict[str, Any] | None:
    body = await read_bytes(request, limit)
    return await in_thread_if(is_large(request), lambda: parse_object(body))


def checked(
    request: Incoming, schema: str, fields: dict[str, Any], languages: Languages = LANGUAGES
) -> dict[str, Any]:
    """`contract.check`, which also notes the request's unknown fields for `ignored`."""
    contract.check(schema, fields, languages)
    cast(dict[str, Any], request.scope)["ignored"] = contract.unknown_fields(schema, fields)
    return fields


def ignored(request: Incoming) -> dict[str, list[str]]:
    """For the answer: `ignoredFields`, if the request had any."""
    names = cast(dict[str, Any], request.scope).get("ignored")
    return {"ignoredFields": names} if names else {}


def take_ignored(request: Incoming) -> dict[str, list[str]]:
    """The same, for a caller that puts them into the answer itself."""
    found = ignored(request)
    cast(dict[str, Any], request.scope).pop("ignored", None)
    return found


async def read_valid(
    request: Incoming, schema: str, limit: int = SMALL_BODY, languages: Languages = LANGUAGES
) -> dict[str, Any]:
    fields = await read_object(request, limit) or {}
    return await in_thread_if(
        is_large(request), lambda: checked(request, schema, fields, languages)
    )


def bearer_key(header: str | None) -> str | None:
    scheme, _, key = (header or "").strip().partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def key_required() -> UnauthorizedError:
    message = "Send `Authorization: Bearer KEY`. POST /api/agents sells keys."
    return UnauthorizedError("key_required", message)


def read_dollars(fields: dict[str, Any], name: str) -> int | None:
    try:
        return atomic(fields[name]) if name in fields else None
    except ValueError as error:
        raise InvalidError("invalid_request", f"{name} must be {error}.") from None


def read_page(request: Incoming) -> Page:
    limit, cursor = request.query_params.get("limit", "20"), request.query_params.get("cursor")
    if not re.fullmatch("[0-9]{1,3}", limit) or not 1 <= int(limit) <= MAX_PAGE:
        raise InvalidError("invalid_request", f"limit must be a whole number from 1 to {MAX_PAGE}.")
    if not cursor:
        return Page(int(limit))
    if not (found := re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20})-(\w{1,64})", cursor, re.ASCII)):
        raise InvalidError("invalid_request", "cursor must be the nextCursor of an earlier page.")
    return Page(int(limit), (float(found[1]), found[2]))
