"""POST /mcp. We read the request and write the answer, to know whether it was delivered."""

import asyncio
import typing
from collections.abc import Callable
from contextlib import closing
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import msgspec
from litestar import post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from app.errors import ApiError
from app.http import delivery, replies, streams
from app.http.bodies import LARGE_BODY, Incoming, read_object
from app.http.operations import Operation
from app.http.replies import Reply
from app.http.spool import Spool, Spooled

if TYPE_CHECKING:
    from app.http.mcp.transport import Transport

_PARSE_ERROR, _INVALID_REQUEST, _INTERNAL_ERROR = -32700, -32600, -32603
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


async def _deliver(exchange: asyncio.Future[tuple[int, Spooled]], send: Send) -> None:
    """JSON may begin with blank lines, and those keep proxies waiting through a long run."""
    headers, has_started = {"content-type": replies.JSON, "x-accel-buffering": "no"}, False
    while (await asyncio.wait([exchange], timeout=streams.KEEP_ALIVE_SECONDS))[1]:
        if not has_started:
            has_started = True
            await replies.start(send, 200, headers)
        await replies.write(send, b"\n")
    status, body = exchange.result()
    with closing(body):
        if not has_started:
            await replies.start(send, status, headers | {"content-length": str(body.size)})
        await replies.finish_spooled(send, body)


def endpoint(
    load: Callable[[], "Transport"],
    open_call: Callable[[Incoming, dict[str, Any]], ToolCall],
    operation: Operation | None = None,
    spool: Spool | None = None,
) -> BaseRouteHandler:
    """The first request runs `load`: the SDK takes 23 MiB, which a server may never need."""
    loading: asyncio.Future[Transport] | None = None
    answers = spool or Spool()

    @post("/mcp", operation=operation)
    async def mcp(request: Incoming) -> ASGIApp:
        nonlocal loading
        try:
            message = await read_object(request, LARGE_BODY) or {}
        except ApiError as error:
            code = _PARSE_ERROR if error.code == "invalid_json" else _INVALID_REQUEST
            return Reply(error.status, _failure(code, error.message))
        loading = loading or asyncio.ensure_future(asyncio.to_thread(load))
        transport = await asyncio.shield(loading)
        call = open_call(request, _take_arguments(message))
        encoded = msgspec.json.encode(message)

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
                    await _deliver(exchange, answer)
            finally:
                exchange.cancel()

        return serve

    return mcp
