"""A run's output as server-sent events."""

import asyncio
from typing import Any, Self

import msgspec
from litestar.types import Send

from app.http import replies
from app.http.bodies import Incoming
from app.sandbox.program import Stream
from app.units import MIB

KEEP_ALIVE_SECONDS = 10
_MOST_UNSENT = 4 * MIB
_HEADERS = {"content-type": "text/event-stream; charset=utf-8", "x-accel-buffering": "no"}


def _event(name: str, data: bytes) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data)


class EventStream:
    """Holds output back until `follow`, and never makes the program wait for the reader."""

    def __init__(self) -> None:
        self.is_open = False
        self._unsent = bytearray()
        self._missed = 0
        self._news = asyncio.Event()

    @classmethod
    def if_asked(cls, request: Incoming) -> Self | None:
        return cls() if "text/event-stream" in request.headers.get("accept", "").lower() else None

    def on_output(self, stream: Stream, text: str) -> None:
        if len(self._unsent) > _MOST_UNSENT:
            self._missed += len(text)
        else:
            self._unsent += _event("output", msgspec.json.encode({"stream": stream, "text": text}))
        self._news.set()

    async def follow(self, send: Send, headers: dict[str, str], sale: asyncio.Future[Any]) -> None:
        if not self.is_open:
            self.is_open = True
            await replies.start(send, 200, _HEADERS | headers)
            await replies.write(send, b": paid\n\n")
        sale.add_done_callback(lambda _: self._news.set())
        while self._unsent or not sale.done():
            try:
                await asyncio.wait_for(self._news.wait(), KEEP_ALIVE_SECONDS)
            except TimeoutError:
                self._unsent += b": keep-alive\n\n"
            self._news.clear()
            if self._missed:
                self._unsent += _event("missed", b'{"characters":%d}' % self._missed)
            batch, self._unsent, self._missed = bytes(self._unsent), bytearray(), 0
            await replies.write(send, batch)

    async def end(self, send: Send, name: str, data: bytes) -> None:
        await replies.finish(send, _event(name, data))
