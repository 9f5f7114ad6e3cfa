"""Writes that arrive whole or not at all: a file is untouched until all its new bytes are here."""

import errno
import json
import mmap
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from . import files
from .mux import CHUNK, Channel

_SCRATCH = ".tollbox-{}.{}"


@contextmanager
def _scratch(kind: str) -> Iterator[Path]:
    path = files.ROOT / _SCRATCH.format(secrets.token_hex(8), kind)
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def recover() -> None:
    """Takes back what a stop cut short."""
    for left in files.ROOT.glob(_SCRATCH.format("[0-9a-f]" * 16, "*")):
        with suppress(OSError, ValueError, TypeError):
            if left.suffix == ".append" and left.is_file():
                path, inode, before, after = json.loads(left.read_bytes())
                if (found := os.stat(path)).st_ino == inode and before < found.st_size < after:
                    os.truncate(path, before)
        with suppress(OSError):
            left.unlink()


def _append(received: IO[bytes], real: Path) -> int:
    """Returns the file's new size."""
    size = received.tell()
    with ExitStack() as stack:
        if shutil.disk_usage(files.ROOT).free < size + CHUNK:  # No room to hold it twice.
            with received:
                received.seek(0)
                moved = stack.enter_context(tempfile.TemporaryFile(dir="/tmp"))
                shutil.copyfileobj(received, moved)
            moved.flush()
            received = moved
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        file = stack.enter_context(files.open_regular(real, flags, "ab"))
        found = os.fstat(file.fileno())
        if not size:
            return found.st_size
        with stack.enter_context(_scratch("append")).open("w") as note:
            json.dump([str(real), found.st_ino, found.st_size, found.st_size + size], note)
            note.flush()
            os.fsync(note.fileno())
        # One system call, so that no other writer's bytes land among these.
        written = file.write(stack.enter_context(mmap.mmap(received.fileno(), size)))
        if written < size:
            file.truncate(file.tell() - written)
            raise OSError(errno.ENOSPC, "the disk is full")
        os.fsync(file.fileno())
        return file.tell()


async def write(
    channel: Channel, path: str, append: bool, mode: int | None, expected: str | None = None
) -> None:
    real = files.within(path)
    if real.is_dir():
        raise OSError(errno.EISDIR, "a folder")
    real.parent.mkdir(parents=True, exist_ok=True)
    with _scratch("upload") as upload, upload.open("xb+") as received:
        if append:
            upload.unlink()  # So that closing it frees its room.
        async for chunk in channel:
            received.write(chunk)
        received.flush()
        files.check_version(real, expected)
        if append:
            size = _append(received, real)
        else:
            if mode is not None or real.exists():
                upload.chmod(real.stat().st_mode if mode is None else mode)
            os.fsync(received.fileno())
            upload.rename(real)
            size = received.tell()
    await channel.tell(size=size)
