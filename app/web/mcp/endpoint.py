"""POST /mcp. The SDK answers each message, but we read it and write the answer.

The SDK would read a body outside the memory that large ones share, and cannot say whether an answer
was delivered. Its JSON is silent through a long run. Its event streams are not, but they refuse a
client that takes only JSON, and hold a large answer outside the spool.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from contextlib import closing
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from app.web import delivery, replies, streams
from app.web.bodies import LARGE_BODY, SMALL_BODY, Incoming, read_object
from app.web.mcp.tool_server import ToolCall, ToolServer
from app.web.replies import Reply
from app.web.spool import Spool, Spooled
from tollbox.contract.errors import ApiError, ForbiddenError, TooLargeError

_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_SESSION = "mcp-session-id"

_Exchange = Callable[[ToolServer, ToolCall, bytes], Awaitable[tuple[int, bytes]]]


class McpEndpoint:
    def __init__(self, spool: Spool, origins: Collection[str] = ("*",)) -> None:
        self._spool, self._origins = spool, origins
        self._sdk: asyncio.Future[_Exchange] | None = None
        self._calls: WeakValueDictionary[tuple[str, ...], ToolCall] = WeakValueDictionary()

    async def answer(self, request: Incoming, server: ToolServer) -> ASGIApp:
        try:
            self._check_origin(request)
            message = await read_object(request, LARGE_BODY) or {}
            call, rest = ToolCall(request, _take_arguments(message)), _encode_small(message)
        except ApiError as error:
            code = _PARSE_ERROR if error.code == "invalid_json" else _INVALID_REQUEST
            return Reply(error.status, _failure(code, error))
        headers, token = (
            self._follow_cancellations(call, message),
            _progress_token(request, message),
        )

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            answering = asyncio.create_task(self._ask_sdk(server, call, rest))
            try:
                with delivery.tracked(scope, receive, send, call.end) as tracked_send:
                    await _deliver(answering, tracked_send, headers, token)
            finally:
                answering.cancel()

        return serve

    def _check_origin(self, request: Incoming) -> None:
        origin = request.headers.get("origin")
        if origin is not None and "*" not in self._origins and origin.lower() not in self._origins:
            raise ForbiddenError("foreign_origin", "Pages of this origin may not call this server.")

    def _follow_cancellations(self, call: ToolCall, message: dict[str, Any]) -> dict[str, str]:
        """Without sessions the SDK drops them. Returns the headers for this message's answer."""
        match message:
            case {"method": "initialize"}:
                # Nothing is kept for a session. Its id only shows whose call a cancellation means.
                return {_SESSION: secrets.token_hex(16)}
            case {"method": "tools/call", "id": request_id}:
                self._calls[_call_name(call.request, request_id)] = call
            case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
                if cancelled := self._calls.get(_call_name(call.request, request_id)):
                    cancelled.end()
        return {}

    async def _ask_sdk(
        self, server: ToolServer, call: ToolCall, message: bytes
    ) -> tuple[int, Spooled]:
        self._sdk = self._sdk or asyncio.ensure_future(asyncio.to_thread(_load_sdk))
        exchange = await asyncio.shield(self._sdk)
        status, body = await exchange(server, call, message)
        try:
            return status, await self._spool.hold(body, delivery.disconnector(call.request.scope))
        except ApiError as error:
            call.end()
            return error.status, Spooled(_failure(_INTERNAL_ERROR, error))


def _load_sdk() -> _Exchange:
    """It takes a second and 23 MiB, which a server may never need."""
    from app.web.mcp.sdk import exchange  # noqa: PLC0415

    return exchange


def _take_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Removes a tool call's arguments, to keep them from the SDK, which copies them many times."""
    match message:
        case {"method": "tools/call", "params": {"arguments": dict(arguments)}}:
            message["params"]["arguments"] = {}
            return arguments
    return {}


def _encode_small(message: dict[str, Any]) -> bytes:
    if len(encoded := msgspec.json.encode(message)) > SMALL_BODY:
        reason = f"Apart from a tool's arguments, a message may be at most {SMALL_BODY} bytes."
        raise TooLargeError("too_large", reason)
    return encoded


def _progress_token(request: Incoming, message: dict[str, Any]) -> str | int | None:
    match message:
        case {"params": {"_meta": {"progressToken": str() | int() as token}}}:
            return token if streams.is_asked(request) else None
    return None


def _call_name(request: Incoming, request_id: object) -> tuple[str, ...]:
    """Tells one client's request from another's, which may well have the same id."""
    sender = [request.headers.get(name, "") for name in (_SESSION, "authorization")]
    address = request.client.host if request.client and not any(sender) else ""
    return (*sender, address, repr(request_id))


def _failure(code: int, error: ApiError) -> bytes:
    described = {"code": code, "message": error.message}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": described})


async def _deliver(
    answering: asyncio.Future[tuple[int, Spooled]],
    send: Send,
    more_headers: dict[str, str],
    progress_token: str | int | None,
) -> None:
    """Through a long run it sends progress events if they are asked for, and else blank lines,
    with which JSON may begin. Either keeps proxies waiting."""
    headers = {"content-type": replies.JSON, "x-accel-buffering": "no"} | more_headers
    waits = 0
    while (await asyncio.wait([answering], timeout=streams.KEEP_ALIVE_SECONDS))[1]:
        if not waits:
            as_events = {} if progress_token is None else streams.HEADERS
            await replies.start(send, 200, headers | as_events)
        waits += 1
        params = {"progressToken": progress_token, "progress": waits * streams.KEEP_ALIVE_SECONDS}
        notice = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        event = streams.event("message", msgspec.json.encode(notice))
        await replies.write(send, b"\n" if progress_token is None else event)
    status, body = answering.result()
    with closing(body):
        if not waits:
            await replies.start(send, status, headers | {"content-length": str(body.size)})
        elif progress_token is not None:
            return await streams.end(send, "message", body)
        return await replies.finish_spooled(send, body)
