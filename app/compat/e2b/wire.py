"""E2B's forms on the wire: its JSON errors, and the Connect protocol with JSON in its frames."""

import asyncio
import base64
import struct
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
from litestar import Response
from litestar.types import ASGIApp, Receive, Scope, Send

from app.units import MIB
from app.web import replies
from app.web.bodies import SMALL_BODY, Incoming, chunks, parse_object, read_object
from tollbox.contract.errors import ApiError, InvalidError, TooLargeError

T = TypeVar("T")
Json = dict[str, Any]
HOME, USER = "/home/user", "user"
MOST_SENT = 4 * MIB
_FRAME, _LAST = struct.Struct(">BI"), 2
_STREAMED = "application/connect+json"
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "failed_precondition",
    413: "resource_exhausted",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}


class NotRunningError(ApiError):
    status = 502

    def __init__(self) -> None:  # The clients look for these words.
        super().__init__("not_running", "The sandbox was not found")


class UnsupportedError(ApiError):
    status = 501


class DeadlineError(ApiError):
    status = 504

    def __init__(self) -> None:
        super().__init__("deadline", "context deadline exceeded")


def cannot(what: str) -> InvalidError:
    return InvalidError("invalid_request", f"This server has no {what}.")


def converted(fields: Json | None, kind: type[T]) -> T:
    given = {name: value for name, value in (fields or {}).items() if value is not None}
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_request", f"{error}.") from None


async def read(request: Incoming, kind: type[T], limit: int = SMALL_BODY) -> T:
    return converted(await read_object(request, limit), kind)


async def frames(request: Incoming, kind: type[T]) -> AsyncIterator[T]:
    unread = bytearray()
    async for chunk in chunks(request, 2**40):
        unread += chunk
        while len(unread) >= _FRAME.size:
            flags, size = _FRAME.unpack_from(unread)
            if size > MOST_SENT:
                raise TooLargeError("too_large", f"A message may have {MOST_SENT // MIB} MiB.")
            if len(unread) < (end := _FRAME.size + size):
                break
            if not flags & _LAST:
                yield converted(parse_object(unread[_FRAME.size : end]), kind)
            del unread[:end]


async def only_frame(request: Incoming, kind: type[T]) -> T:
    found = None
    async for message in frames(request, kind):
        found = found or message
    if found is None:
        raise InvalidError("invalid_request", "The body must be a Connect frame with JSON in it.")
    return found


def check_user(request: Incoming) -> None:
    name = request.query_params.get("username", "")
    if (header := request.headers.get("authorization", "")).startswith("Basic "):
        with suppress(ValueError):
            name = base64.b64decode(header[6:]).decode().partition(":")[0]
    if name not in ("", USER):
        raise cannot(f"user {name[:40]!r}: a sandbox has only {USER!r}")


def deadline(request: Incoming) -> float:
    """In seconds, or 0 for none."""
    given = request.headers.get("connect-timeout-ms", "")
    return int(given) / 1000 if given.isdecimal() and len(given) <= 10 else 0


def _as_connect_error(error: Exception) -> Json:
    known = replies.as_api_error(error)
    own = {"workspace_stopped": "unavailable", "already_exists": "already_exists"}
    return {
        "code": own.get(known.code) or _CODES.get(known.status, "internal"),
        "message": known.message,
    }


def connect_error(request: Incoming, error: Exception) -> Response[Any]:
    known = replies.as_api_error(error)
    if request.headers.get("content-type", "").startswith(_STREAMED):
        return Response(
            _frame({"error": _as_connect_error(known)}, _LAST),
            media_type=_STREAMED,
            status_code=200,
        )
    return Response(_as_connect_error(known), status_code=known.status)


def described(error: Exception) -> Json:
    known = replies.as_api_error(error)
    return {"code": 507 if known.code == "disk_full" else known.status, "message": known.message}


def plain_error(_: object, error: Exception) -> Response[Json]:
    return Response(body := described(error), status_code=body["code"])


def _frame(content: Json, flags: int = 0) -> bytes:
    return _FRAME.pack(flags, len(body := msgspec.json.encode(content))) + body


def stream(messages: AsyncGenerator[Json], seconds: float) -> ASGIApp:
    """An error is its last frame. The request's body must have been read."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        ending: Json = {}
        await replies.start(send, 200, {"content-type": _STREAMED, "x-accel-buffering": "no"})
        try:
            async with asyncio.timeout(seconds or None) as limit, aclosing(messages):
                watching = replies.on_disconnect(
                    receive, lambda: None if limit.expired() else limit.reschedule(0)
                )
                try:
                    async for message in messages:
                        await replies.write(send, _frame(message))
                finally:
                    watching.cancel()
        except Exception as error:
            is_late = isinstance(error, TimeoutError)
            ending = {"error": _as_connect_error(DeadlineError() if is_late else error)}
        await replies.write(send, _frame(ending, _LAST), more=False)

    return serve
