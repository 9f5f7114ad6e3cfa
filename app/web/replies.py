"""Replies: JSON that is already encoded, and one shape for every error."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

import msgspec
import structlog
from litestar import Response
from litestar.exceptions import HTTPException
from litestar.types import ASGIApp, Receive, Scope, Send
from sqlalchemy.exc import DataError, DBAPIError

from app.concurrency import Budget
from app.web.spool import Spooled
from tollbox.contract.errors import ApiError, MissingError, UnavailableError

log = structlog.get_logger()

JSON = "application/json"
_CHUNK = 64 * 1024
_LARGE = 512 * 1024
# An answer stays in memory until its client has read it, and anyone may ask for these.
_FREE_READS = Budget(32 * 1024 * 1024)


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def _start(send: Send, status: int, headers: list[tuple[bytes, bytes]]) -> Awaitable[None]:
    return send({"type": "http.response.start", "status": status, "headers": headers.copy()})


async def start(send: Send, status: int, headers: Mapping[str, str]) -> None:
    await _start(send, status, _encoded(headers))


async def write(send: Send, data: bytes, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": more})


async def finish(send: Send, data: bytes) -> None:
    """Returns once the connection has taken all but the last of `data`, or has closed."""
    last = max(0, len(data) - _CHUNK)
    for at in range(0, last, _CHUNK):
        await write(send, data[at : min(at + _CHUNK, last)])
    if last:
        await write(send, b"")
    await write(send, data[last:], more=False)


async def finish_spooled(send: Send, answer: Spooled, ending: bytes = b"") -> None:
    """The same for an answer from the spool. It holds back a byte, for the last write."""
    last = b""
    async for chunk in answer.chunks():
        await write(send, last + chunk[:-1])
        last = chunk[-1:]
    await write(send, last + ending, more=False)


def on_disconnect(receive: Receive, then: Callable[[], object]) -> asyncio.Task[None]:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        then()

    return asyncio.create_task(watch())


class Reply:
    """A finished body as an ASGI application, which can be sent many times."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        self._status, self._body = status, body
        own = {"content-type": JSON, "content-length": str(len(body))}
        self._headers = _encoded(own | dict(headers or {}))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        borrowed = (
            len(self._body) if len(self._body) > _LARGE and scope.get("method") == "GET" else 0
        )
        if borrowed and not _FREE_READS.take(borrowed):
            raise UnavailableError("busy", "Too many large answers are being sent at once.")
        try:
            await _start(send, self._status, self._headers)
            await finish(send, self._body)
        finally:
            _FREE_READS.give_back(borrowed)


def spooled_reply(answer: Spooled, headers: Mapping[str, str]) -> ASGIApp:
    """A 200 with an answer from the spool, which can be sent once."""
    if answer.file is None:
        return Reply(200, answer.content, headers)

    async def reply(scope: Scope, receive: Receive, send: Send) -> None:
        await start(
            send, 200, {"content-type": JSON, "content-length": str(answer.size), **headers}
        )
        await finish_spooled(send, answer)

    return reply


def as_json(content: object) -> Reply:
    """For a free answer that may be large."""
    return Reply(200, msgspec.json.encode(content))


def as_api_error(error: BaseException) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, DataError):  # PostgreSQL refuses to look for an id that holds a NUL.
        return MissingError("not_found", "There is nothing by that name.")
    if isinstance(error, HTTPException) and error.status_code < 500:
        name = HTTPStatus(error.status_code).name.lower()
        known = ApiError(name, f"{error.detail.rstrip('.')}. /llms.txt lists the routes.")
        known.status = error.status_code
        return known
    log.error("request_failed", exc_info=error)
    if isinstance(error, DBAPIError):
        return UnavailableError("database_failed", "The database does not answer.")
    return ApiError("our_failure", "We failed, not you. It is safe to send this again.")


def _headers(api_error: ApiError) -> dict[str, str]:
    headers = {"retry-after": str(api_error.retry_after)} if api_error.retry_after else {}
    return headers | ({"www-authenticate": "Bearer"} if api_error.status == 401 else {})


def error_reply(error: BaseException, headers: Mapping[str, str] | None = None) -> Reply:
    api_error = as_api_error(error)
    body = msgspec.json.encode(api_error.describe())
    return Reply(api_error.status, body, _headers(api_error) | dict(headers or {}))


def handle_error(_request: object, error: Exception) -> Response[dict[str, Any]]:
    api_error = as_api_error(error)
    headers = _headers(api_error) | (getattr(error, "headers", None) or {})
    return Response(api_error.describe(), status_code=api_error.status, headers=headers)
