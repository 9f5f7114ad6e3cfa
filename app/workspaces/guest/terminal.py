"""A shell on a pseudo-terminal. A message from the host is b"i" and keys, or b"s" and a size."""

import asyncio
import errno
import os
import signal
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.sandbox.mux import CHUNK, Channel, ClosedError

from . import paths, processes
from .pipes import when_ready
from .screen import Screen

MAX_RESUMABLE = 8
_MOST_TYPED_AHEAD = 8 * 1024 * 1024
_SIGNAL_KEYS = (termios.VINTR, termios.VQUIT, termios.VSUSP)
_PROMPT = r"\[\e[1;32m\]sandbox\[\e[0m\]:\[\e[1;34m\]$PWD\[\e[0m\]\$ "
# Not in the environment, where an image's /etc/bash.bashrc would replace it.
_STARTUP = f"PS1='{_PROMPT}'; [ ! -f ~/.bashrc ] || . ~/.bashrc"
_SCRIPT = (
    'trap : INT; [ -z "$1" ] || "$BASH" -c "$1"; exec -a bash "$BASH" --rcfile <(echo "$2") -i'
)


class _Shell:
    """Runs `launch`, if there is one, and then an interactive Bash, for any number of viewers."""

    def __init__(self, launch: str, rows: int, columns: int) -> None:
        self._terminal, theirs = os.openpty()
        try:
            termios.tcsetwinsize(self._terminal, (rows, columns))
            os.set_blocking(self._terminal, False)
            self._device = os.ttyname(theirs)
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
            command = ["/bin/bash", "-c", _SCRIPT, "bash", launch, _STARTUP]
            self._group, exited = processes.start(
                command, on_terminal=True, cwd=paths.ROOT, **streams
            )
        except OSError:
            os.close(self._terminal)
            raise
        finally:
            os.close(theirs)
        self._screen, self._keys = Screen(), bytearray()
        self._viewers: dict[Channel, int] = {}  # With how much of the screen each has.
        self._changed, self.hung_up = asyncio.Event(), asyncio.Event()
        self.has_ended = False
        self._running = asyncio.create_task(self._run(exited))
        _alive.add(self)

    def describe(self) -> dict[str, Any]:
        """`program` is what runs in its foreground, if that is not its own prompt."""
        words, group = [b""], self._group
        with suppress(OSError):
            group = os.tcgetpgrp(self._terminal)
            words = Path(f"/proc/{group}/cmdline").read_bytes().split(b"\0")
        if words[2:3] == [_SCRIPT.encode()]:
            words = words[4:5]
        elif words[1:2] == [b"--rcfile"] or not any(words):
            # A subshell, or a pipeline whose first command has ended, has a group of its own.
            words = [] if group == self._group else [b"a command"]
        program = b" ".join(words).decode(errors="replace").strip()[:100]
        return {"program": program, "viewers": len(self._viewers)}

    def is_unused(self) -> bool:
        """Nobody looks at it, and nothing runs in it."""
        others = processes.in_session(self._group).keys() - {self._group}
        # A process that has ended, but is not reaped, has no `exe`.
        return not (self._viewers or any(os.path.exists(f"/proc/{each}/exe") for each in others))

    async def attach(self, channel: Channel, rows: int, columns: int) -> None:
        """Returns when the shell ends or the channel closes."""
        if self._screen.end:  # A change of size makes a full-screen program draw itself again.
            self._resize(rows, columns + 1)
            await asyncio.sleep(0.05)
            self._resize(rows, columns)
        jobs = (self._show(channel), self._listen(channel), channel.closed.wait())
        await _until_first(*map(asyncio.create_task, jobs))
        self._viewers.pop(channel, None)
        self._notify()

    async def _run(self, exited: asyncio.Future[processes.Exit]) -> None:
        reading, writing = asyncio.create_task(self._read()), asyncio.create_task(self._write())
        await _until_first(
            asyncio.shield(reading),
            asyncio.shield(exited),
            asyncio.create_task(self.hung_up.wait()),
        )
        await asyncio.wait([reading], timeout=0.2)  # For its last words.
        writing.cancel()
        await _until_first(reading, writing)
        processes.stop(self._group, signal.SIGHUP)
        _alive.discard(self)
        os.close(self._terminal)
        self.has_ended = True
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self._changed.wait()

    def _has_room(self) -> bool:
        """The fastest viewer sets the pace, so that a lost connection holds up nobody."""
        return self._screen.end - max(self._viewers.values(), default=self._screen.end) < CHUNK

    async def _read(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # Once the shell has gone, reading fails.
            while True:
                await self._until(self._has_room)
                await when_ready(self._terminal, loop.add_reader, loop.remove_reader)
                with suppress(BlockingIOError):
                    self._screen.add(os.read(self._terminal, CHUNK))
                self._notify()

    async def _write(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while True:
                await self._until(lambda: self._keys)
                await when_ready(self._terminal, loop.add_writer, loop.remove_writer)
                with suppress(BlockingIOError):
                    del self._keys[: os.write(self._terminal, self._keys[:CHUNK])]
                self._notify()

    async def _show(self, channel: Channel) -> None:
        screen, data = self._screen, self._screen.replay()
        with suppress(ClosedError):
            while True:
                self._viewers[channel] = shown = screen.end
                self._notify()
                await channel.send(data)
                await self._until(lambda: self.has_ended or screen.end > self._viewers[channel])
                if not (data := screen.since(shown)):
                    return

    async def _listen(self, channel: Channel) -> None:
        with suppress(ClosedError):
            async for message in channel:
                if message[:1] == b"s":
                    self._resize(*map(int, message[1:].split()))
                elif not self.has_ended:
                    self._type(message[1:])
                    await self._until(lambda: len(self._keys) < _MOST_TYPED_AHEAD)

    def _resize(self, rows: int, columns: int) -> None:
        if not self.has_ended:
            termios.tcsetwinsize(self._terminal, (rows, columns))

    def _type(self, keys: bytes) -> None:
        """Ctrl+C discards unread input, but the kernel does not see it behind a full buffer."""
        with suppress(OSError, termios.error):
            _, _, _, modes, _, _, special = termios.tcgetattr(self._terminal)
            signals = {special[key] for key in _SIGNAL_KEYS} - {b"\0"}
            last = max(map(keys.rfind, signals), default=-1)
            if last >= 0 and modes & termios.ISIG:
                keys = keys[last:]
                self._keys.clear()
                theirs = os.open(self._device, os.O_RDWR | os.O_NOCTTY)
                termios.tcflush(theirs, termios.TCIFLUSH)
                os.close(theirs)
        self._keys += keys
        self._notify()


async def _until_first(*tasks: asyncio.Future[Any]) -> None:
    """Waits for one to end, and cancels the others."""
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


_resumable: dict[str, _Shell] = {}
_alive: set[_Shell] = set()


async def list_shells(channel: Channel) -> None:
    named = [{"name": name, **it.describe()} for name, it in _resumable.items() if it in _alive]
    is_in_use = any(each.describe()["program"] for each in _alive)
    await channel.tell(shells=named, is_in_use=is_in_use)


async def end_shell(channel: Channel, name: str) -> None:
    if name not in _resumable:
        raise OSError(errno.ENOENT, "no such shell")
    _resumable.pop(name).hung_up.set()
    await channel.tell()


def _make_room() -> None:
    if len(_resumable) >= MAX_RESUMABLE:
        unused = next((name for name, each in _resumable.items() if each.is_unused()), None)
        if unused is None:
            raise OSError(errno.EUSERS, "too many shells")
        _resumable.pop(unused).hung_up.set()


async def shell(channel: Channel, launch: str, rows: int, columns: int, resume: str = "") -> None:
    """A shell that has a name to `resume` it by outlives its channel."""
    for name in [name for name, each in _resumable.items() if each.has_ended]:
        del _resumable[name]
    if resume and resume not in _resumable:
        _make_room()
        _resumable[resume] = _Shell(launch, rows, columns)
    this = _resumable[resume] if resume else _Shell(launch, rows, columns)
    try:
        await channel.tell()
        await this.attach(channel, rows, columns)
    finally:
        if not resume:
            this.hung_up.set()
