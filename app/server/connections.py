"""Limits on connections: how many, how large a request's head, and how slow a request."""

import time
from collections import OrderedDict
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.web.delivery import TRANSPORT
from tollbox.contract.errors import ApiError

MAX_CONNECTIONS = 10_000
MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 256
REQUEST_SECONDS = 30.0
"""For a whole head, and for how far a body may fall behind `MIN_BODY_RATE`."""
MIN_BODY_RATE = 1024
IDLE_SECONDS = 75
# Waiting connections that hold this much of a request have a lower cap, to bound their memory.
_LARGE_BYTES = 8 * 1024
MAX_LARGE = 512
_MAX_PIPELINED = 16
# Closing a socket that has unread input resets it, and the client would lose our answer.
_LINGER_SECONDS = 2

_HEAD_TOO_LARGE = (
    HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
    "headers_too_large",
    f"A request's URL and headers may be {MAX_HEAD_BYTES} bytes, in {MAX_HEADERS} headers.",
)
_HEAD_TOO_SLOW = (HTTPStatus.REQUEST_TIMEOUT, "request_timeout", "The headers came too slowly.")
_BODY_TOO_SLOW = (HTTPStatus.BAD_REQUEST, "incomplete_body", "The body came too slowly.")
_FULL = (HTTPStatus.SERVICE_UNAVAILABLE, "busy", "Too many connections are open.")


def _error_response(status: HTTPStatus, code: str, message: str) -> bytes:
    body = msgspec.json.encode(ApiError(code, message).describe())
    lines = [f"HTTP/1.1 {status.value} {status.phrase}", "connection: close"]
    lines += ["content-type: application/json", f"content-length: {len(body)}"]
    lines += ["cache-control: no-store", "access-control-allow-origin: *"]
    lines += ["retry-after: 2"] if status == HTTPStatus.SERVICE_UNAVAILABLE else []
    return "\r\n".join([*lines, "", ""]).encode() + body


class Connections:
    """What one listener's connections share.

    A connection is *waiting* while it is idle or its request is unfinished. Only those time out,
    or are dropped to make room.
    """

    def __init__(self, descriptors: int) -> None:
        self.limit = min(MAX_CONNECTIONS, descriptors // 2)
        self.http: set[Connection] = set()
        # Both are ordered from the least recently active.
        self.waiting: OrderedDict[Connection, None] = OrderedDict()
        self.large: OrderedDict[Connection, None] = OrderedDict()

    async def close_overdue(self) -> None:
        now = time.monotonic()
        for connection in [each for each in self.waiting if each.due < now]:
            connection.time_out()


class Connection(HttpToolsProtocol):
    """uvicorn's HTTP protocol with limits. It puts its transport into each request's state."""

    def __init__(self, shared: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._shared = shared
        self.due = time.monotonic() + REQUEST_SECONDS
        self._reading = "nothing"  # Or "head", or "body".
        self._request_bytes = self._head_bytes = 0
        # Whole requests less whole answers: -1 if an answer came before its request's end.
        self._unanswered = 0
        self._refused = False

    def connection_made(self, transport: Any) -> None:
        self.app_state = self.app_state | {TRANSPORT: transport}
        super().connection_made(transport)
        shared = self._shared
        shared.http.add(self)
        while len(self.connections) > shared.limit and _drop_oldest(shared.waiting):
            pass
        if len(self.connections) > shared.limit:
            self._refuse(*_FULL)
        self._requeue()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser buffers a header until its end, so it gets no more than a head may still be.
        while data and not self._refused and self._is_open():
            room = MAX_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            self._request_bytes += len(piece)
            if self._head_bytes >= MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
                self._refuse(*_HEAD_TOO_LARGE)
        self._requeue()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:
            self._refuse(*_FULL)
            raise ValueError("too many pipelined requests")  # Stops the parser.
        super().on_message_begin()
        self._reading, self._request_bytes = "head", 0
        self.due = time.monotonic() + REQUEST_SECONDS

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_HEADERS:
            self._refuse(*_HEAD_TOO_LARGE)
            raise ValueError("too many headers")  # Stops the parser.
        super().on_headers_complete()
        self._reading, self._head_bytes = "body", 0
        self.due = time.monotonic() + REQUEST_SECONDS

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0
        if self._unanswered >= 0:
            self.due = min(self.due + len(body) / MIN_BODY_RATE, time.monotonic() + REQUEST_SECONDS)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._reading, self._head_bytes = "nothing", 0
        self._unanswered += 1
        self.due = time.monotonic() + IDLE_SECONDS

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if self._refused and self._unanswered <= 0:
            self.transport.close()
        super().on_response_complete()
        seconds = IDLE_SECONDS if self._reading == "nothing" else REQUEST_SECONDS
        self.due = time.monotonic() + seconds
        self._requeue()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            super().send_400_response(msg)

    def handle_websocket_upgrade(self) -> None:
        # WebSockets are never dropped, so they must leave room for requests.
        if len(self.connections) - len(self._shared.http) >= self._shared.limit * 3 // 4:
            self._unanswered, self._reading = self._unanswered - 1, "head"
            self._refuse(*_FULL)
        else:
            self._forget()
            super().handle_websocket_upgrade()

    def time_out(self) -> None:
        if self._refused or self._reading == "nothing":
            self.drop()
        elif self.flow.read_paused or (self.cycle and self.cycle.waiting_for_100_continue):
            self.due = time.monotonic() + REQUEST_SECONDS  # The client is waiting for us.
        else:
            self._refuse(*(_HEAD_TOO_SLOW if self._reading == "head" else _BODY_TOO_SLOW))

    def drop(self) -> None:
        self._forget()
        self.transport.close()
        if not self.transport.get_write_buffer_size():
            self.connections.discard(self)

    def _refuse(self, status: HTTPStatus, code: str, message: str) -> None:
        """Takes no more input. Answers that are still owed are sent instead of the error."""
        was_refused, self._refused = self._refused, True
        if was_refused or self._unanswered > 0 or not self._is_open():
            return
        if self._reading == "body":
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        if self._reading != "body" or not self.cycle.response_started:
            self.transport.write(_error_response(status, code, message))
        with suppress(OSError, RuntimeError):  # The write found the connection reset.
            self.transport.write_eof()
        self.due = time.monotonic() + _LINGER_SECONDS

    def _is_open(self) -> bool:
        return self in self._shared.http and not self.transport.is_closing()

    def _requeue(self) -> None:
        shared = self._shared
        shared.waiting.pop(self, None)
        shared.large.pop(self, None)
        if self._unanswered <= 0 and self._is_open():
            shared.waiting[self] = None
            if self._request_bytes > _LARGE_BYTES:
                shared.large[self] = None
                if len(shared.large) > MAX_LARGE:
                    _drop_oldest(shared.large)

    def _forget(self) -> None:
        self._shared.http.discard(self)
        self._requeue()


def _drop_oldest(waiting: OrderedDict[Connection, None]) -> bool:
    """False if none can go. One that is still sending an answer stays."""
    oldest = next((each for each in waiting if not each.transport.get_write_buffer_size()), None)
    if oldest is not None:
        oldest.drop()
    return oldest is not None
