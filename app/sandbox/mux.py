"""Many channels over one pair of pipes. Both ends use this file.

A sender may be only WINDOW bytes ahead of each channel's reader, so a slow reader holds up no
other channel, and a peer that breaks the rule is caught before it can fill our memory.
"""

import asyncio
import json
import os
import struct
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self

CHUNK = 64 * 1024
WINDOW = 8 * CHUNK
MAX_CHANNELS = 128
_OVERHEAD = 64  # What a message costs beyond its bytes, so that tiny ones count too.
_HEAD = struct.Struct(">IBI")
_OPEN, _DATA, _END, _CLOSE, _CREDIT = range(5)


class ClosedError(ConnectionError):
    """The other end has dropped this channel, or is gone."""


class ProtocolError(Exception):
    pass


class Channel:
    """Carries messages of up to CHUNK bytes, in order. Leaving its context closes it."""

    def __init__(self, mux: "Mux", number: int) -> None:
        self._mux, self._number = mux, number
        self._inbox: deque[bytes] = deque()
        self._may_send = self._may_receive = WINDOW
        self._consumed = 0
        self._has_ended = False
        self._changed = asyncio.Event()
        self.closed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.closed.is_set():
            self._mux.transmit(self._number, _CLOSE)
            self.take(_CLOSE, b"")

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            message = data[start : start + CHUNK]
            while self._may_send < len(message) + _OVERHEAD and not self.closed.is_set():
                await self._change()
            if self.closed.is_set():
                raise ClosedError
            self._may_send -= len(message) + _OVERHEAD
            self._mux.transmit(self._number, _DATA, message)

    async def tell(self, **facts: object) -> None:
        await self.send(json.dumps(facts).encode())

    def end(self) -> None:
        """Says that all has been sent. A channel that closes without this was cut short."""
        if not self.closed.is_set():
            self._mux.transmit(self._number, _END)

    async def receive(self) -> bytes:
        """The next message, or b"" after the last."""
        while not self._inbox:
            if self._has_ended:
                return b""
            if self.closed.is_set():
                raise ClosedError
            await self._change()
        message = self._inbox.popleft()
        self._consumed += len(message) + _OVERHEAD
        if self._consumed >= WINDOW // 4 and not self.closed.is_set():
            self._mux.transmit(self._number, _CREDIT, self._consumed.to_bytes(4))
            self._may_receive, self._consumed = self._may_receive + self._consumed, 0
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while message := await self.receive():
            yield message

    def take(self, kind: int, payload: bytes) -> None:
        if kind == _DATA and payload:
            self._may_receive -= len(payload) + _OVERHEAD
            if self._may_receive < 0:
                raise ProtocolError("it sent more than it had credit for")
            self._inbox.append(payload)
        elif kind == _CREDIT and len(payload) == 4:
            self._may_send = min(WINDOW, self._may_send + int.from_bytes(payload))
        elif kind == _END:
            self._has_ended = True
        elif kind == _CLOSE:
            self.closed.set()
            self._mux.channels.pop(self._number, None)
        else:
            raise ProtocolError("it sent a frame of no known kind")
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


class Mux:
    def __init__(
        self,
        write: Callable[[bytes], object],
        accept: Callable[[Channel, dict[str, Any]], object],
        *,
        is_host: bool,
    ) -> None:
        self._write, self._accept = write, accept
        self._next = int(is_host)  # The host numbers its channels odd, and the guest even.
        self._received = bytearray()
        self._is_closed = False
        self.channels: dict[int, Channel] = {}

    def open(self, **request: object) -> Channel:
        if self._is_closed:
            raise ClosedError
        self._next += 2
        channel = self.channels[self._next] = Channel(self, self._next)
        self.transmit(self._next, _OPEN, json.dumps(request).encode())
        return channel

    def transmit(self, number: int, kind: int, payload: bytes = b"") -> None:
        self._write(_HEAD.pack(number, kind, len(payload)) + payload)

    def feed(self, data: bytes) -> None:
        """Raises ProtocolError, and nothing else, whatever the bytes."""
        self._received += data
        while len(self._received) >= _HEAD.size and not self._is_closed:
            number, kind, size = _HEAD.unpack_from(self._received)
            if size > CHUNK:
                raise ProtocolError("it sent too large a frame")
            end = _HEAD.size + size
            if len(self._received) < end:
                return
            payload = bytes(self._received[_HEAD.size : end])
            del self._received[:end]
            if kind == _OPEN:
                self._opened(number, payload)
            elif number in self.channels:
                self.channels[number].take(kind, payload)

    def close(self) -> None:
        self._is_closed = True
        for channel in list(self.channels.values()):
            channel.take(_CLOSE, b"")

    def _opened(self, number: int, payload: bytes) -> None:
        try:
            request = json.loads(payload)
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict) or number in self.channels or number % 2 == self._next % 2:
            raise ProtocolError("it opened a channel wrongly")
        if sum(each % 2 == number % 2 for each in self.channels) > MAX_CHANNELS:
            self.transmit(number, _CLOSE)
        else:
            self.channels[number] = Channel(self, number)
            self._accept(self.channels[number], request)


def to_host(accept: Callable[[Channel, dict[str, Any]], Coroutine[Any, Any, None]]) -> Mux:
    """The guest's end, on its standard input and output. The process ends when the host leaves."""
    loop, tasks = asyncio.get_running_loop(), set()

    def start(channel: Channel, request: dict[str, Any]) -> None:
        tasks.add(task := loop.create_task(accept(channel, request)))
        task.add_done_callback(tasks.discard)

    # The host always reads, so a blocking write is short. A signal can end it early.
    def write(data: bytes) -> None:
        while data:
            data = data[os.write(1, data) :]

    mux = Mux(write, start, is_host=False)
    loop.add_reader(0, lambda: mux.feed(os.read(0, 4 * CHUNK) or os._exit(0)))
    return mux


async def splice(
    channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Copies bytes both ways between a channel and a connection, until one of them closes."""

    async def outward() -> None:
        # A closed channel may still hold an answer, which `inward` is left to pass on.
        with suppress(ClosedError):
            with suppress(ConnectionResetError, BrokenPipeError):
                while data := await reader.read(CHUNK):
                    await channel.send(data)
            channel.end()
            return
        await asyncio.wait([receiving])

    async def inward() -> None:
        async for data in channel:
            # And a connection that has stopped reading may still answer.
            with suppress(OSError, RuntimeError):
                writer.write(data)
                await writer.drain()

    sending, receiving = asyncio.create_task(outward()), asyncio.create_task(inward())
    try:
        await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        sending.cancel()
        receiving.cancel()
        writer.close()
        await asyncio.gather(sending, receiving, return_exceptions=True)
