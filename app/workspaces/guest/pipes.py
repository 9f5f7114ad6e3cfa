"""Carries a program's input and output between its pipes and a channel."""

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from app.sandbox.mux import CHUNK, Channel, ClosedError

STDOUT, STDERR, REPORT = b"1", b"2", b"3"
"""The first byte of a message says which pipe it is from."""
_WHOLE_PIPE = 16 * CHUNK


async def when_ready(
    descriptor: int, watch: Callable[..., Any], unwatch: Callable[[int], Any]
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)


def input_from(channel: Channel, stack: ExitStack) -> int:
    """A pipe's reading end, which gets the channel's messages until `stack` is closed."""
    loop, (theirs, ours) = asyncio.get_running_loop(), os.pipe()
    os.set_blocking(ours, False)

    async def feed() -> None:
        with suppress(ClosedError, BrokenPipeError):
            async for message in channel:
                unwritten = message
                while unwritten:
                    try:
                        unwritten = unwritten[os.write(ours, unwritten) :]
                    except BlockingIOError:
                        await when_ready(ours, loop.add_writer, loop.remove_writer)

    feeding = loop.create_task(feed())
    feeding.add_done_callback(lambda _: os.close(ours))
    stack.callback(os.close, theirs)
    stack.callback(feeding.cancel)
    return theirs


def _discard(descriptor: int) -> None:
    with suppress(BlockingIOError):
        if not os.read(descriptor, _WHOLE_PIPE):
            asyncio.get_running_loop().remove_reader(descriptor)
            os.close(descriptor)


class Output:
    """Once `stack` is closed, what is still printed, from the background, is read and dropped."""

    def __init__(self, channel: Channel, limit: int | None, stack: ExitStack) -> None:
        self._channel, self._room, self._stack = channel, limit, stack
        self._pipes: dict[bytes, int] = {}
        self.has_overflowed = False

    def pipe(self, kind: bytes) -> int:
        """Returns the end to write to."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._pipes[kind] = ours
        self._stack.callback(os.close, theirs)
        self._stack.callback(asyncio.get_running_loop().add_reader, ours, _discard, ours)
        return theirs

    async def forward(self, *ends: asyncio.Future[Any]) -> None:
        """Sends what is printed until one of `ends` is done, or the limit is passed."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        for end in ends:
            end.add_done_callback(lambda _: changed.set())
        while True:
            is_last = any(end.done() for end in ends)
            changed.clear()
            # A report is read first and sent last, so all that was printed before it precedes it.
            read = [(kind, self._read(kind)) for kind in sorted(self._pipes, reverse=True)]
            for kind, data in reversed(read):
                for start in range(0, len(data), CHUNK - 1):
                    await self._channel.send(kind + data[start : start + CHUNK - 1])
            if is_last or self.has_overflowed:
                return
            for descriptor in self._pipes.values():
                loop.add_reader(descriptor, changed.set)
            await changed.wait()
            for descriptor in self._pipes.values():
                loop.remove_reader(descriptor)

    def _read(self, kind: bytes) -> bytes:
        try:
            data = os.read(self._pipes[kind], _WHOLE_PIPE)
        except BlockingIOError:
            return b""
        if self._room is not None:
            self.has_overflowed |= len(data) > self._room
            data = data[: self._room]
            self._room -= len(data)
        return data
