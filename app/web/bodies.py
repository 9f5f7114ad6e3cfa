"""Reads requests as they really come: with any content type, and in any Unicode encoding."""

import itertools
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, cast

import msgspec
from litestar import Request

from app.concurrency import in_thread_if
from app.sandbox.languages import LANGUAGES, Languages
from app.store.paging import MAX_PAGE, Page
from app.units import MIB
from app.web import contract
from app.web.body_memory import BodyMemory, Share
from app.web.contract import M
from app.web.contract.unknown_fields import LONGEST_NAME, check_query, check_unknown
from tollbox.contract.errors import InvalidError, TooLargeError, UnauthorizedError
from tollbox.contract.money import atomic

Incoming = Request[Any, Any, Any]

SMALL_BODY = 128 * 1024
# Room for 16 MiB of files in base64, beside code and stdin.
LARGE_BODY = 32 * MIB
# Parsed, an empty list takes twenty times the room that it did as text.
_MAX_VALUES = 20_000
_MAX_ARGUMENTS, _BYTES_PER_VALUE = 250_000, 128
_MAX_DEPTH = 64
_WHOLE_BODY_SECONDS = 120
_MEMORY = BodyMemory()
_DECODER = msgspec.json.Decoder(float_hook=float)  # The schema names a number that is too large.


def give_back_room(scope: dict[str, Any]) -> None:
    if share := scope.pop("room", None):
        _MEMORY.give_back(share)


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
            await _MEMORY.grow(scope.setdefault("room", Share()), body, len(chunk))
    return body


def _check_shape(text: str, most: int) -> None:
    """Refuses JSON that is too deep or has too many values, before parsing spends memory on it."""
    if text.count("[") + text.count("{") <= _MAX_DEPTH and text.count(",") <= most:
        return
    # Without its escaped quotes, every other piece between quotes is the inside of a string.
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * most + 2)
    bare, strings = "".join(pieces[::2]), len(pieces) // 2
    brackets = itertools.islice(re.finditer(r"[][{}]", bare), 2 * most + 1)
    depths = list(itertools.accumulate(1 if each[0] in "[{" else -1 for each in brackets))
    if max(depths, default=0) > _MAX_DEPTH:
        raise InvalidError("invalid_json", f"The body is nested too deeply: {_MAX_DEPTH} at most.")
    if max(strings, len(depths), 2 * bare.count(",")) > 2 * most:
        raise TooLargeError("too_large", f"A body may hold at most {most} JSON values.")


def _check_names(pairs: list[tuple[str, object]]) -> None:
    """Parsers differ on which of two fields with one name counts."""
    if len(dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        name = name[:LONGEST_NAME].encode("latin-1", "replace").decode(errors="replace")
        raise InvalidError("invalid_json", f"{name} is given twice in one object.")


def _check_syntax(utf8: bytes | bytearray, most_values: int) -> None:
    """msgspec neither finds a repeated name nor gives the line of a mistake."""
    text = utf8.decode("latin-1")  # As UTF-8, one emoji would make all of it four times as large.
    _check_shape(text, most_values)
    json.loads(text, parse_constant=int, object_pairs_hook=_check_names)


def parse_object(body: bytes | bytearray, most_values: int = _MAX_VALUES) -> dict[str, Any] | None:
    """None for no body or `{}`, which is how a catalog asks for the price."""
    try:
        if (encoding := json.detect_encoding(body)) == "utf-8-sig":
            body = body[3:]
        elif encoding != "utf-8":
            body = body.decode(encoding).encode()
        if not body or body.isspace():
            return None
        _check_syntax(body, most_values)
        fields = _DECODER.decode(body)
    except (UnicodeError, msgspec.DecodeError):  # Half a surrogate pair too: no file can hold it.
        raise InvalidError("invalid_json", "The body must be valid Unicode, in UTF-8.") from None
    except ValueError as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "a number is out of range"
        raise InvalidError("invalid_json", f"The body must be JSON: {cause}.") from None
    if not isinstance(fields, dict):
        raise InvalidError("invalid_json", "The body must be a JSON object.")
    return fields or None


async def read_object(request: Incoming, limit: int = SMALL_BODY) -> dict[str, Any] | None:
    body, most = await read_bytes(request, limit), _MAX_VALUES
    if limit == LARGE_BODY and b'"arguments"' in body and body.count(b",") > _MAX_VALUES:
        share, most = (
            cast(dict[str, Any], request.scope).setdefault("room", Share()),
            _MAX_ARGUMENTS,
        )
        await _MEMORY.grow(share, body, 0, beside=most * _BYTES_PER_VALUE)
    return await in_thread_if(is_large(request), lambda: parse_object(body, most))


def parsed(
    request: Incoming, kind: type[M], fields: dict[str, Any], languages: Languages = LANGUAGES
) -> M:
    """The request, once it fits its schema. Other fields are noted for `ignored`."""
    cast(dict[str, Any], request.scope)["ignored"] = contract.tidy(kind, fields, _query(request))
    return contract.convert(kind, fields, languages)


async def read_message(
    request: Incoming, kind: type[M], limit: int = SMALL_BODY, languages: Languages = LANGUAGES
) -> M:
    fields = await read_object(request, limit) or {}
    return await in_thread_if(is_large(request), lambda: parsed(request, kind, fields, languages))


async def read_no_fields(request: Incoming) -> None:
    """For an order that has nothing to choose."""
    names = check_unknown(await read_object(request) or {}, ()) + check_query(_query(request), ())
    cast(dict[str, Any], request.scope)["ignored"] = names


def _query(request: Incoming) -> dict[str, str]:
    return dict(request.query_params) if request.scope["query_string"] else {}


def ignored(request: Incoming) -> list[str]:
    """For the answer's `ignoredFields`."""
    return list(cast(dict[str, Any], request.scope).get("ignored", ()))


def take_ignored(request: Incoming) -> list[str]:
    """The same, for a caller that puts them into the answer itself."""
    return list(cast(dict[str, Any], request.scope).pop("ignored", ()))


def bearer_key(header: str | None) -> str | None:
    scheme, _, key = (header or "").strip().partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


def key_required() -> UnauthorizedError:
    message = "Send `Authorization: Bearer KEY`. POST /api/agents sells keys."
    return UnauthorizedError("key_required", message)


def read_dollars(amount: float | str | None, name: str) -> int | None:
    try:
        return None if amount is None else atomic(amount)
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
