"""POST /mcp. We read the request and write the answer, to know whether it was delivered."""

import asyncio
import secrets
import typing
from collections.abc import Callable, Collection, MutableMapping
from contextlib import closing
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import msgspec
from litestar import post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from app.web import delivery, replies, streams
from app.web.bodies import LARGE_BODY, SMALL_BODY, Incoming, read_object
from app.web.operations import Operation
from app.web.replies import Reply
from app.web.spool import Spool, Spooled
from tollbox.contract.errors import ApiError, ForbiddenError, TooLargeError

if TYPE_CHECKING:
    from app.web.mcp.transport import Transport

_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
_SESSION = "mcp-session-id"
_CONTENT = ("content", "structuredContent")


class ToolCall(typing.Protocol):
    async def answer(self, name: str, meta: dict[str, Any]) -> Any: ...

    def leave(self, *, delivered: bool = False) -> None:
        """Called when the client goes or has its answer, and again at the end."""


def _take_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Removes a tool call's arguments, to keep them from the SDK, which copies them many times."""
    match message:
        case {"method": "tools/call", "params": {"arguments": dict(arguments)}}:
            message["params"]["arguments"] = {}
            return arguments
    return {}


def _for_the_sdk(message: dict[str, Any]) -> bytes:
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


def _track(
    request: Incoming,
    message: dict[str, Any],
    call: ToolCall,
    running: MutableMapping[tuple[str, ...], ToolCall],
) -> dict[str, str]:
    """Lets a client cancel its calls. Returns the headers to add to this message's answer."""
    match message:
        case {"method": "initialize"}:
            # Nothing is kept for a session. Its id only shows whose call a cancellation means.
            return {_SESSION: secrets.token_hex(16)}
        case {"method": "tools/call", "id": request_id}:
            running[_call_name(request, request_id)] = call
        case {"method": "notifications/cancelled", "params": {"requestId": request_id}}:
            if cancelled := running.get(_call_name(request, request_id)):
                cancelled.leave()
    return {}


async def _read(request: Incoming, origins: Collection[str]) -> dict[str, Any]:
    origin = request.headers.get("origin")
    if origin is not None and "*" not in origins and origin.lower() not in origins:
        raise ForbiddenError("foreign_origin", "Pages of this origin may not call this server.")
    return await read_object(request, LARGE_BODY) or {}


def _failure(code: int, reason: str) -> bytes:
    error = {"code": code, "message": reason}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": error})


async def _exchange(
    transport: "Transport", scope: Scope, message: bytes, call: ToolCall
) -> tuple[int, bytes]:
    """The SDK's answer. A tool's content is kept from it, and is put in afterwards."""
    content: dict[str, Any] = {}

    async def answer(name: str, meta: dict[str, Any]) -> dict[str, Any]:
        result = await call.answer(name, meta)
        content.update((key, result.pop(key)) for key in _CONTENT if key in result)
        return {**result, "content": []}

    status, body = await transport.exchange(scope, message, answer)
    if content and "result" in (reply := msgspec.json.decode(body)):
        reply["result"] |= content
        body = msgspec.json.encode(reply)
    content.clear()  # The SDK's objects, which refer to `answer`, last until a collection.
    return status, body


async def _deliver(
    exchange: asyncio.Future[tuple[int, Spooled]],
    send: Send,
    more_headers: dict[str, str],
    progress_token: str | int | None,
) -> None:
    """Through a long run it sends progress events if they are asked for, and else blank lines,
    with which JSON may begin. Either keeps proxies waiting."""
    headers = {"content-type": replies.JSON, "x-accel-buffering": "no"} | more_headers
    waits = 0
    while (await asyncio.wait([exchange], timeout=streams.KEEP_ALIVE_SECONDS))[1]:
        if not waits:
            as_events = {} if progress_token is None else streams.HEADERS
            await replies.start(send, 200, headers | as_events)
        waits += 1
        params = {"progressToken": progress_token, "progress": waits * streams.KEEP_ALIVE_SECONDS}
        notice = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        event = streams.event("message", msgspec.json.encode(notice))
        await replies.write(send, b"\n" if progress_token is None else event)
    status, body = exchange.result()
    with closing(body):
        if not waits:
            await replies.start(send, status, headers | {"content-length": str(body.size)})
        elif progress_token is not None:
            return await streams.end(send, "message", body)
        return await replies.finish_spooled(send, body)


def endpoint(
    load: Callable[[Incoming], "Transport"],
    open_call: Callable[[Incoming, dict[str, Any]], ToolCall],
    operation: Operation | None = None,
    spool: Spool | None = None,
    origins: Collection[str] = ("*",),
) -> BaseRouteHandler:
    """The first request runs `load`: the SDK takes 23 MiB, which a server may never need."""
    loading: asyncio.Future[Transport] | None = None
    answers = spool or Spool()
    running: WeakValueDictionary[tuple[str, ...], ToolCall] = WeakValueDictionary()

    @post("/mcp", operation=operation)
    async def mcp(request: Incoming) -> ASGIApp:
        nonlocal loading
        try:
            message = await _read(request, origins)
            arguments, encoded = _take_arguments(message), _for_the_sdk(message)
        except ApiError as error:
            code = _PARSE_ERROR if error.code == "invalid_json" else _INVALID_REQUEST
            return Reply(error.status, _failure(code, error.message))
        loading = loading or asyncio.ensure_future(asyncio.to_thread(load, request))
        transport = await asyncio.shield(loading)
        call, token = open_call(request, arguments), _progress_token(request, message)
        headers = _track(request, message, call, running)

        async def respond(scope: Scope) -> tuple[int, Spooled]:
            status, body = await _exchange(transport, scope, encoded, call)
            if status >= 400 and not body.startswith(b"{"):
                body = _failure(_INVALID_REQUEST, body.decode() or HTTPStatus(status).phrase)
            try:
                return status, await answers.hold(body, delivery.disconnector(scope))
            except ApiError as error:
                call.leave()
                return error.status, Spooled(_failure(_INTERNAL_ERROR, error.message))

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            exchange = asyncio.create_task(respond(scope))
            try:
                with delivery.tracked(scope, receive, send, call.leave) as answer:
                    await _deliver(exchange, answer, headers, token)
            finally:
                exchange.cancel()

        return serve

    return mcp
