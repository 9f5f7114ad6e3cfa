"""Carries a program's input and output between its pipes and a channel."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from app.sandbox.mux import CHUNK, Channel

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


def widened(pipe: int) -> int:
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WHOLE_PIPE)
    return pipe


def input_from(channel: Channel, stack: ExitStack, first: bytes = b"") -> int:
    """A pipe's reading end, which gets the channel's messages until `stack` is closed."""
    theirs, ours = os.pipe()
    stack.callback(os.close, theirs)
    feed(channel, ours, stack, first)
    return theirs


def feed(channel: Channel, ours: int, stack: ExitStack, first: bytes = b"") -> None:
    """Writes the channel's messages to `ours`, and then closes that."""
    loop = asyncio.get_running_loop()
    os.set_blocking(ours, False)

    async def write_all() -> None:
        unwritten = first
        with suppress(OSError):  # The channel or the pipe has closed.
            while unwritten := unwritten or await channel.receive():
                try:
                    unwritten = unwritten[os.write(ours, unwritten) :]
                except BlockingIOError:
                    await when_ready(ours, loop.add_writer, loop.remove_writer)

    feeding = loop.create_task(write_all())
    feeding.add_done_callback(lambda _: os.close(ours))
    stack.callback(feeding.cancel)


def _discard(descriptor: int) -> None:
    try:
        if os.read(descriptor, _WHOLE_PIPE):
            return
    except BlockingIOError:
        return
    except OSError:  # A terminal's way to end.
        pass
    asyncio.get_running_loop().remove_reader(descriptor)
    os.close(descriptor)


class Output:
    """Once `stack` is closed, what is still printed, from the background, is read and dropped."""

    def __init__(self, channel: Channel, limit: int | None, stack: ExitStack) -> None:
        self._channel, self._room, self._stack = channel, limit, stack
        self._pipes: dict[bytes, int] = {}
        self.has_overflowed = False

    def pipe(self, kind: bytes, ends: tuple[int, int] | None = None) -> int:
        """Returns the end to write to. `ends` are a terminal's, in place of a new pipe's."""
        ours, theirs = ends or os.pipe()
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
        data = b""
        with suppress(OSError):  # A terminal gives only a little at a time.
            while len(data) < _WHOLE_PIPE and (more := os.read(self._pipes[kind], _WHOLE_PIPE)):
                data += more
        if self._room is not None:
            self.has_overflowed |= len(data) > self._room
            data = data[: self._room]
            self._room -= len(data)
        return data
