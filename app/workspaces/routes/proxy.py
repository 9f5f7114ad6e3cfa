"""Passes a request, HTTP or WebSocket, down a socket: into a workspace, or to another replica."""

import asyncio
import functools
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import closing
from typing import Any

import httpcore
import structlog
from msgspec import Struct
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from app.units import MIB
from app.web import delivery, replies
from tollbox.contract.errors import ApiError

log = structlog.get_logger()

Headers = list[tuple[bytes, bytes]]

MAX_MESSAGE = 4 * MIB
_ONE_HOP = {
    b"connection",
    b"keep-alive",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
    b"expect",
}
_RESERVED_CODES = {1005: 1000, 1006: 1011, 1015: 1011}


class BadGatewayError(ApiError):
    status = 502


class ProxyRequest(Struct, frozen=True):
    target: bytes
    """The path and query to ask for."""
    host: bytes
    headers: Headers
    filter_reply: Callable[[Headers], Headers] = list
    on_traffic: Callable[[], None] = lambda: None
    tls_name: str | None = None
    """With one, it goes over TLS, to a server that has a certificate for this name."""


_trusted = functools.cache(ssl.create_default_context)


def _tls(request: ProxyRequest) -> dict[str, Any]:
    return {"ssl": _trusted(), "server_hostname": request.tls_name} if request.tls_name else {}


def query_of(scope: Any) -> bytes:
    return b"?" + bytes(scope["query_string"]) if scope["query_string"] else b""


def _end_to_end(headers: Headers) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = b",".join(value for name, value in lowered if name == b"connection").lower().split(b",")
    dropped = {*_ONE_HOP, b"host", *map(bytes.strip, named)} - {b"content-length"}
    return [(name, value) for name, value in lowered if name not in dropped]


async def forward(
    scope: Any, receive: Any, send: Any, sock: socket.socket, request: ProxyRequest
) -> None:
    try:
        how = _forward_http if scope["type"] == "http" else _forward_websocket
        await how(scope, receive, send, sock, request)
    except ssl.SSLError as error:
        log.error("replica_tls_failed", host=request.tls_name, reason=str(error))
        raise BadGatewayError("bad_gateway", "TLS between two of our machines failed.") from None
    except (OSError, httpcore.ProtocolError, WebSocketException, UnicodeError):
        raise BadGatewayError(
            "bad_gateway", "The server behind this path gave no answer."
        ) from None


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self._writer.write(buffer)
            await self._writer.drain()
        except (OSError, RuntimeError):
            raise httpcore.WriteError from None  # httpcore then reads the early answer.

    async def aclose(self) -> None:
        self._writer.close()


async def _forward_http(
    scope: Any, receive: Any, send: Any, sock: socket.socket, request: ProxyRequest
) -> None:
    reader, writer = await asyncio.open_connection(sock=sock, **_tls(request))
    watching: list[asyncio.Task[None]] = []

    async def body() -> AsyncIterator[bytes]:
        while (message := await receive())["type"] == "http.request":
            request.on_traffic()
            yield message["body"]
            if not message["more_body"]:
                watching.append(replies.on_disconnect(receive, writer.close))
                return
        raise ConnectionResetError

    headers = [(b"host", request.host), *_end_to_end(request.headers), (b"connection", b"close")]
    headers += [each for each in scope["headers"] if each[0] == b"transfer-encoding"]
    url = httpcore.URL(scheme=b"http", host=b"localhost", port=80, target=request.target)
    method = scope.get("real_method", scope["method"])
    outgoing = httpcore.Request(method, url, headers=headers, content=body())
    connection = httpcore.AsyncHTTP11Connection(url.origin, _Stream(reader, writer))
    with closing(writer):
        try:
            reply = await connection.handle_async_request(outgoing)
            if not 200 <= reply.status < 600:
                raise ConnectionResetError
            kept = [each for each in _end_to_end(reply.headers) if each[0] != b"date"]
            start = {"status": reply.status, "headers": request.filter_reply(kept)}
            await send({"type": "http.response.start", **start})
            try:
                async for chunk in reply.aiter_stream():
                    request.on_traffic()
                    await replies.write(send, chunk)
            except (OSError, httpcore.ProtocolError):  # One side has left in the middle.
                return await delivery.break_off(scope)
            await replies.write(send, b"", more=False)
        finally:
            for task in watching:
                task.cancel()


async def _forward_websocket(
    scope: Any, receive: Any, send: Any, sock: socket.socket, request: ProxyRequest
) -> None:
    await receive()
    headers = [
        (name.decode(), value.decode("latin-1"))
        for name, value in _end_to_end(request.headers)
        if not name.startswith(b"sec-websocket-")
    ]
    scheme = "wss" if request.tls_name else "ws"
    async with connect(
        f"{scheme}://{request.host.decode()}{request.target.decode()}",
        sock=sock,  # With a socket of ours, a redirect is an error, and is never followed.
        proxy=None,
        additional_headers=headers,
        subprotocols=scope["subprotocols"] or None,
        user_agent_header=None,
        compression=None,
        ping_interval=None,
        max_size=MAX_MESSAGE,
        max_queue=2,
        **_tls(request),
    ) as inner:
        await send({"type": "websocket.accept", "subprotocol": inner.subprotocol})
        outward = asyncio.create_task(_relay_out(inner, send, request))
        try:
            while (message := await receive())["type"] == "websocket.receive":
                request.on_traffic()
                text = message.get("text")
                await inner.send(message["bytes"] if text is None else text)
            await inner.close(_sendable(message.get("code")))
        except ConnectionClosed:
            await asyncio.wait([outward])
        finally:
            outward.cancel()
            await asyncio.gather(outward, return_exceptions=True)


async def _relay_out(inner: ClientConnection, send: Any, request: ProxyRequest) -> None:
    try:
        while True:
            data = await inner.recv()
            request.on_traffic()
            await send(
                {"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data}
            )
    except ConnectionClosed:
        closed = {"code": _sendable(inner.close_code), "reason": inner.close_reason or ""}
        await send({"type": "websocket.close", **closed})


def _sendable(code: int | None) -> int:
    return _RESERVED_CODES.get(code or 1005, code or 1000)
