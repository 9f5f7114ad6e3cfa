"""A run's output as server-sent events."""

import asyncio
from typing import Any, Self
from weakref import WeakSet

import msgspec
from litestar.types import Send

from app.sandbox.program import Stream
from app.units import MIB
from app.web import replies
from app.web.bodies import Incoming
from app.web.spool import Spooled

KEEP_ALIVE_SECONDS = 10
# Output that a reader is too slow for is left out of the stream; the result has all of it.
_ALWAYS_KEPT, _MOST_UNSENT, _MOST_UNSENT_IN_ALL = 64 * 1024, 4 * MIB, 32 * MIB
_STREAMS: "WeakSet[EventStream]" = WeakSet()
HEADERS = {"content-type": "text/event-stream; charset=utf-8", "x-accel-buffering": "no"}


def event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)


def is_asked(request: Incoming) -> bool:
    return "text/event-stream" in request.headers.get("accept", "").lower()


async def end(send: Send, name: str, data: Spooled) -> None:
    """Writes a stream's last event."""
    await replies.write(send, b"event: %s\ndata: " % name.encode())
    await replies.finish_spooled(send, data, b"\n\n")


class EventStream:
    """Holds output back until `follow`, and never makes the program wait for the reader."""

    def __init__(self) -> None:
        self.is_open = False
        self._unsent = bytearray()
        self._missed = self._being_sent = 0
        _STREAMS.add(self)
        self._changed = asyncio.Event()

    @classmethod
    def if_asked(cls, request: Incoming) -> Self | None:
        return cls() if is_asked(request) else None

    def on_output(self, stream: Stream, text: str) -> None:
        if self._is_full():
            self._missed += len(text)
        else:
            self._unsent += event("output", msgspec.json.encode({"stream": stream, "text": text}))
        self._changed.set()

    async def follow(
        self, send: Send, headers: dict[str, str], sale: asyncio.Future[Any], note: bytes = b"paid"
    ) -> None:
        """Sends output until `sale` is done. The stream opens with `note` as a comment."""
        if not self.is_open:
            self.is_open = True
            await replies.start(send, 200, HEADERS | headers)
            await replies.write(send, b": %s\n\n" % note)
        sale.add_done_callback(lambda _: self._changed.set())
        while self._unsent or not sale.done():
            try:
                await asyncio.wait_for(self._changed.wait(), KEEP_ALIVE_SECONDS)
            except TimeoutError:
                self._unsent += b": keep-alive\n\n"
            self._changed.clear()
            if self._missed:
                self._unsent += event("missed", b'{"characters":%d}' % self._missed)
            batch, self._unsent, self._missed = bytes(self._unsent), bytearray(), 0
            self._being_sent = len(batch)
            await replies.write(send, batch)
            self._being_sent = 0

    async def end(self, send: Send, name: str, data: bytes | Spooled) -> None:
        await end(send, name, Spooled(data) if isinstance(data, bytes) else data)

    def _is_full(self) -> bool:
        if len(self._unsent) <= _ALWAYS_KEPT:
            return False
        in_all = sum(len(each._unsent) + each._being_sent for each in _STREAMS)
        return len(self._unsent) > _MOST_UNSENT or in_all > _MOST_UNSENT_IN_ALL
