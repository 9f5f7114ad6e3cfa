"""A shell on a pseudo-terminal. A message from the host is b"i" and keys, or b"s" and a size."""

import asyncio
import os
import signal
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import files, processes
from .mux import CHUNK, Channel

_PROMPT = r"\[\e[1;32m\]sandbox\[\e[0m\]:\[\e[1;34m\]$PWD\[\e[0m\]\$ "
# Not in the environment, where an image's /etc/bash.bashrc would replace it.
_STARTUP = f"PS1='{_PROMPT}'; [ ! -f ~/.bashrc ] || . ~/.bashrc"
_SCRIPT = 'trap : INT; [ -z "$1" ] || bash -c "$1"; exec bash --rcfile <(echo "$2") -i'


async def _when_ready(
    descriptor: int, watch: Callable[..., Any], unwatch: Callable[[int], Any]
) -> None:
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)


async def _show(channel: Channel, terminal: int) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):  # Once the shell has gone, reading fails.
        while True:
            await _when_ready(terminal, loop.add_reader, loop.remove_reader)
            with suppress(BlockingIOError):
                await channel.send(os.read(terminal, CHUNK))


async def _type(channel: Channel, terminal: int) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        async for message in channel:
            keys = message[1:] if message[:1] == b"i" else b""
            if not keys and message[:1] == b"s":
                rows, columns = map(int, message[1:].split())
                termios.tcsetwinsize(terminal, (rows, columns))
            while keys:
                await _when_ready(terminal, loop.add_writer, loop.remove_writer)
                with suppress(BlockingIOError):
                    keys = keys[os.write(terminal, keys) :]


async def shell(channel: Channel, launch: str, rows: int, columns: int) -> None:
    """Runs `launch`, if there is one, and then an interactive Bash."""
    ours, theirs = os.openpty()
    try:
        termios.tcsetwinsize(ours, (rows, columns))
        os.set_blocking(ours, False)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        try:
            command = ["bash", "-c", _SCRIPT, "bash", launch, _STARTUP]
            group, exited = processes.start(command, on_terminal=True, cwd=files.ROOT, **streams)
        finally:
            os.close(theirs)
        await channel.tell()
        both = [asyncio.create_task(job(channel, ours)) for job in (_show, _type)]
        waits: list[asyncio.Future[Any]] = [*both, exited]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(both[:1], timeout=0.2)  # For its last words.
        for task in both:
            task.cancel()
        await asyncio.wait(both)
        processes.stop(group, signal.SIGHUP)
    finally:
        os.close(ours)
