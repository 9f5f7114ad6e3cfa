"""Answers: one shape for every refusal, and a reply that knows whether it arrived."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

import msgspec
import structlog
from litestar import Response
from litestar.exceptions import HTTPException
from litestar.types import Receive, Scope, Send
from sqlalchemy.exc import DataError, DBAPIError

from app.chores import Budget
from app.refusals import MissingError, RefusalError, UnavailableError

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
        await asyncio.sleep(0)  # Lets a disconnection be noticed.
    await write(send, data[last:], more=False)


def on_disconnect(receive: Receive, then: Callable[[], object]) -> asyncio.Task[None]:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        then()

    return asyncio.create_task(watch())


class Reply:
    """JSON that is already encoded, as an ASGI application. It can be sent many times."""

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


def as_json(content: object) -> Reply:
    """For a free answer that may be large."""
    return Reply(200, msgspec.json.encode(content))


def as_refusal(error: BaseException) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, DataError):  # PostgreSQL refuses to look for an id that holds a NUL.
        return MissingError("not_found", "There is nothing by that name.")
    if isinstance(error, HTTPException) and error.status_code < 500:
        name = HTTPStatus(error.status_code).name.lower()
        refusal = RefusalError(name, f"{error.detail.rstrip('.')}. /llms.txt lists the routes.")
        refusal.status = error.status_code
        return refusal
    log.error("request_failed", exc_info=error)
    if isinstance(error, DBAPIError):
        return UnavailableError("database_failed", "The database does not answer.")
    return RefusalError("our_failure", "We failed, not you. It is safe to send this again.")


def _headers(refusal: RefusalError) -> dict[str, str]:
    headers = {"retry-after": str(refusal.retry_after)} if refusal.retry_after else {}
    return headers | ({"www-authenticate": "Bearer"} if refusal.status == 401 else {})


def refuse(error: BaseException) -> Reply:
    refusal = as_refusal(error)
    return Reply(refusal.status, msgspec.json.encode(refusal.describe()), _headers(refusal))


def handle_error(_request: object, error: Exception) -> Response[dict[str, Any]]:
    refusal = as_refusal(error)
    headers = _headers(refusal) | (getattr(error, "headers", None) or {})
    return Response(refusal.describe(), status_code=refusal.status, headers=headers)
