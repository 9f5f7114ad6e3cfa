"""Runs one command, and answers when it exits, whatever it has left in the background."""

import asyncio
import errno
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from . import files, processes
from .mux import CHUNK, Channel


class _Output:
    """Collects stdout and stderr up to a limit. After `finish`, it reads and discards them."""

    def __init__(self, limit: int) -> None:
        self.kept: list[bytearray] = []
        self.overflowed = asyncio.Event()
        self.streams: dict[str, Any] = {}
        self._room = limit
        self._open: dict[int, bytearray] = {}

    def pipe(self, stack: ExitStack) -> int:
        ours, theirs = os.pipe()
        stack.callback(os.close, theirs)
        os.set_blocking(ours, False)
        self.kept.append(self._open.setdefault(ours, bytearray()))
        asyncio.get_running_loop().add_reader(ours, self._read, ours)
        return theirs

    def finish(self) -> list[bytes]:
        for descriptor in list(self._open):
            self._read(descriptor)
        texts, self._room = [bytes(each) for each in self.kept], 0
        for each in self.kept:
            each.clear()
        return texts

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            data = os.read(descriptor, 16 * CHUNK)
            self._open[descriptor] += data[: self._room]
            if len(data) > self._room:
                self.overflowed.set()
            self._room = max(0, self._room - len(data))
            if not data:
                asyncio.get_running_loop().remove_reader(descriptor)
                os.close(descriptor)
                del self._open[descriptor]


def _save(code: bytes, folder: Path, suffix: str) -> Path:
    """Saves the code beside the files that it may import, or else in /tmp."""
    name = f".exec-{secrets.token_hex(4)}{suffix}"
    if suffix != ".sh":
        try:
            (folder / name).write_bytes(code)
        except OSError:
            with suppress(OSError):
                (folder / name).unlink()
        else:
            return folder / name
    (script := Path("/tmp", name)).write_bytes(code)
    return script


async def _run(
    command: list[str], seconds: float, folder: Path, output: _Output, channel: Channel
) -> tuple[int, bool]:
    """Its exit code, and whether it had to be stopped."""
    group, exited = processes.start(command, cwd=folder, stdin=subprocess.DEVNULL, **output.streams)
    reasons = [asyncio.create_task(each.wait()) for each in (output.overflowed, channel.closed)]
    waits: list[asyncio.Future[Any]] = [exited, *reasons]
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for reason in reasons:
        reason.cancel()
    if stopped := not exited.done():
        processes.stop(group)
    return await exited, stopped


async def execute(
    channel: Channel,
    command: list[str],
    suffix: str,
    cwd: str,
    seconds: float,
    limit: int,
    compiling: tuple[list[str], float, str] | None = None,
) -> None:
    """`compiling` is a command to run first, its seconds, and the folder that it builds in."""
    code = b"".join([chunk async for chunk in channel])
    folder = files.within(cwd)
    if not folder.is_dir():
        raise OSError(errno.ENOENT, "no such folder")
    main, output = str(_save(code, folder, suffix)), _Output(limit)
    exit_code, stopped = 0, False
    try:
        with ExitStack() as stack:
            output.streams = {"stdout": output.pipe(stack), "stderr": output.pipe(stack)}
            if compiling:
                compiler, its_seconds, build = compiling
                os.mkdir(build)
                stack.callback(shutil.rmtree, build, ignore_errors=True)
                exit_code, stopped = await _run(
                    [*compiler, main], its_seconds, folder, output, channel
                )
            if has_run := not exit_code:
                exit_code, stopped = await _run([*command, main], seconds, folder, output, channel)
    finally:
        with suppress(OSError):
            os.unlink(main)
    stdout, stderr = output.finish()
    stopped_by = "output_limit" if output.overflowed.is_set() else "timeout" if stopped else None
    await channel.tell(
        exit_code=exit_code, stopped_by=stopped_by, stdout_size=len(stdout), has_run=has_run
    )
    await channel.send(stdout + stderr)
