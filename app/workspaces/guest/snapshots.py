"""Packs all of /sandbox as it is at one moment, and unpacks that onto an empty disk.

The archive is a line of JSON, with the modes that shut their owner out, and then a tar file.
"""

import asyncio
import errno
import json
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

from app.sandbox.mux import CHUNK, Channel

from . import paths, pipes, processes

_TAR = ["/bin/tar", "--file=-", "--xattrs", "--xattrs-include=user.*", "--numeric-owner", "-b128"]
_PACK = [
    *(*_TAR, "--create", "--sparse", "--format=pax", "--pax-option=delete=atime,delete=ctime"),
    *("--exclude=./.tollbox-" + "[0-9a-f]" * 16 + ".*", "."),
]
# Prints and unlocks what tar could not read, prints what is read-only, and fails on a path that
# tar could not make again.
_UNLOCK = [
    *("/usr/bin/find", ".", "-path", "?" * 4080 + "*", "-printf", r"long \0", "-quit", "-o"),
    *("(", "-type", "d", "!", "-perm", "-u=rx", "-o", "-type", "f", "!", "-perm", "-u=r", ")"),
    *("-printf", r"%m %p\0", "-exec", "/bin/chmod", "u+rX", "{}", ";", "-o"),
    *("-type", "d,f", "!", "-perm", "-u=w", "-printf", r"%m %p\0"),
]
_FILE_CHANGED = 1

Modes = list[tuple[str, int]]


def _set_modes(modes: Modes) -> None:
    for path, mode in reversed(modes):
        with suppress(OSError):
            os.chmod(paths.ROOT / path, mode)


def _is_unlocked(path: str, mode: int) -> bool:
    """Also makes a file with attributes writable, since tar could not give it those again."""
    now = stat.S_IMODE(os.stat(file := paths.ROOT / path).st_mode)
    if not now & stat.S_IWUSR and os.listxattr(file):
        os.chmod(file, now := now | stat.S_IWUSR)
    return now != mode


@asynccontextmanager
async def _running(command: list[str], **options: Any) -> AsyncIterator[Any]:
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    group, exited = processes.start(command, cwd=paths.ROOT, env={"LC_ALL": "C"}, **options)
    try:
        yield exited
    finally:
        if not exited.done():
            processes.stop(group)


@asynccontextmanager
async def _unlocked() -> AsyncIterator[Modes]:
    with os.fdopen(os.memfd_create("modes"), "rb") as printed:
        async with _running(_UNLOCK, stdout=printed) as exited:
            await exited
        printed.seek(0)
        found = [os.fsdecode(each).split(" ", 1) for each in printed.read().split(b"\0")[:-1]]
    modes = [(path, int(mode, 8)) for mode, path in found if path]
    try:
        if len(modes) < len(found):
            raise OSError(errno.ENAMETOOLONG, "a path is too long")
        modes = [(path, mode) for path, mode in modes if _is_unlocked(path, mode)]
        yield modes
    finally:
        _set_modes(modes)


async def pack(channel: Channel) -> None:
    """Tells how many bytes are in use, sends the archive, and tells that it is whole."""
    async with processes.held_still(), _unlocked() as modes:
        await channel.tell(used=shutil.disk_usage(paths.ROOT).used)
        line = f"{json.dumps(modes)}\n".encode()
        for start in range(0, len(line), CHUNK - 1):
            await channel.send(pipes.STDOUT + line[start : start + CHUNK - 1])
        with ExitStack() as stack:
            output = pipes.Output(channel, None, stack)
            stack.callback((closed := asyncio.ensure_future(channel.closed.wait())).cancel)
            async with _running(_PACK, stdout=pipes.widened(output.pipe(pipes.STDOUT))) as exited:
                await output.forward(exited, closed)
        # Only a time of change can differ now, as when an upload ends in the same folder.
        if (await exited).code not in (0, _FILE_CHANGED):
            raise OSError(errno.EIO, "tar failed")
    await channel.tell()


async def unpack(channel: Channel) -> None:
    line = bytearray()
    while b"\n" not in (message := await channel.receive()):
        if not message:
            raise OSError(errno.EIO, "the archive is cut short")
        line += message
    end, _, first = message.partition(b"\n")
    with ExitStack() as stack:
        said = stack.enter_context(tempfile.TemporaryFile(dir="/tmp"))
        archive = pipes.widened(pipes.input_from(channel, stack, first))
        command = [*_TAR, "--extract", "--same-permissions", "--no-same-owner", "--ignore-zeros"]
        async with _running(command, stdin=archive, stderr=said) as exited:
            if (await exited).code:
                said.seek(0)
                is_full = (
                    b"No space left" in (errors := said.read(CHUNK)) or b"Wrote only" in errors
                )
                raise OSError(errno.ENOSPC if is_full else errno.EIO, "tar failed")
    _set_modes(json.loads(line + end))
    await channel.tell()
