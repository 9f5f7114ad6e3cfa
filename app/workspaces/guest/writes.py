"""Writes that arrive whole or not at all: a file is untouched until all its new bytes are here.

A file is then changed in place, so its links, and the programs that have it open, stay with it.
Meanwhile a note on the disk tells the next start how to finish the change, or to take it back.
"""

import errno
import glob
import hashlib
import io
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

from app.sandbox.mux import CHUNK, Channel

from . import downloads, files, paths, processes

_SCRATCH = ".tollbox-{}.{}"

Beginning = tuple[int, str]
"""How many bytes a file had when it was read, and their SHA-256."""


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[Path]:
    try:
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def _scratch(kind: str) -> Path:
    return paths.ROOT / _SCRATCH.format(secrets.token_hex(8), kind)


def _take_back_append(note: Path) -> None:
    with paths.open_regular(note, os.O_RDONLY, "rb") as file:
        path, inode, before, after = json.loads(file.read(CHUNK))
    with paths.open_regular(Path(path), os.O_WRONLY, "wb") as file:
        if (found := os.fstat(file.fileno())).st_ino == inode and before < found.st_size < after:
            file.truncate(before)


def _finish_replacing(note: Path) -> None:
    with (
        paths.unlocked(note) as real,
        paths.open_regular(note.with_suffix(".upload"), os.O_RDONLY, "rb") as received,
        paths.open_regular(real, os.O_RDWR, "rb+") as file,
    ):
        _overwrite(file, received)
        os.fsync(file.fileno())


def recover() -> None:
    """Finishes or takes back what a stop cut short."""
    left = list(paths.ROOT.glob(_SCRATCH.format("[0-9a-f]" * 16, "*")))
    for note in left:
        with suppress(Exception):  # A program may have put anything under such a name.
            {".append": _take_back_append, ".replace": _finish_replacing}[note.suffix](note)
    for each in left:
        with suppress(OSError):
            each.unlink()


def _append(received: IO[bytes], real: Path) -> int:
    """Returns the file's new size."""
    size = received.tell()
    with ExitStack() as stack:
        if shutil.disk_usage(paths.ROOT).free < size + CHUNK:  # No room to hold it twice.
            with received:
                received.seek(0)
                moved = stack.enter_context(tempfile.TemporaryFile(dir="/tmp"))
                shutil.copyfileobj(received, moved)
            moved.flush()
            received = moved
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        file = stack.enter_context(paths.open_regular(real, flags, "ab"))
        found = os.fstat(file.fileno())
        if not size:
            return found.st_size
        with stack.enter_context(_removed_afterwards(_scratch("append"))).open("w") as note:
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


def _check_beginning(file: io.FileIO, beginning: Beginning | None) -> None:
    if beginning:
        size, digest = beginning
        if hashlib.sha256(os.pread(file.fileno(), size, 0)).hexdigest() != digest:
            raise OSError(errno.ESTALE, "it has changed")


def _overwrite(file: io.FileIO, received: IO[bytes], kept_from: int | None = None) -> None:
    """The file's bytes from `kept_from` on follow the new ones. A full disk changes nothing."""
    descriptor, size = file.fileno(), os.fstat(received.fileno()).st_size
    before = os.fstat(descriptor).st_size
    kept = b"" if kept_from is None else os.pread(descriptor, before - kept_from, kept_from)
    # The size is set first, so that what a program appends from now on lands after these bytes.
    if after := size + len(kept):
        try:
            os.posix_fallocate(descriptor, 0, after)
        except OSError:
            file.truncate(before)
            raise
    if after < before:
        file.truncate(after)
    os.pwrite(descriptor, kept, size)
    while file.tell() < size and os.sendfile(descriptor, received.fileno(), file.tell(), size):
        pass


def _is_shared(real: Path) -> bool:
    """Whether it has another name, or a program has it open."""
    for descriptor in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if not descriptor.startswith(f"/proc/{os.getpid()}/") and real.samefile(descriptor):
                return True
    return real.stat().st_nlink > 1


def _save_in_place(
    received: IO[bytes],
    real: Path,
    mode: int | None,
    expected: str | None,
    beginning: Beginning | None,
) -> None:
    with (
        paths.open_regular(real, os.O_RDWR, "rb+") as file,
        _removed_afterwards(Path(received.name).with_suffix(".replace")) as note,
    ):
        note.symlink_to(real)
        paths.sync_folders(paths.ROOT)
        files.check_version(real, expected)
        _check_beginning(file, beginning)
        downloads.detach_from(file)
        _overwrite(file, received, beginning[0] if beginning else None)
        if mode is not None:
            real.chmod(mode)
        os.fsync(file.fileno())


def _save(
    received: IO[bytes],
    real: Path,
    mode: int | None,
    expected: str | None,
    beginning: Beginning | None,
) -> None:
    if real.is_file() or beginning:
        os.fsync(received.fileno())
        try:
            return _save_in_place(received, real, mode, expected, beginning)
        except OSError as error:
            # A running program cannot be written to, and a rename needs no room for a copy.
            can_part = error.errno == errno.ENOSPC and not _is_shared(real)
            if beginning or not (can_part or error.errno == errno.ETXTBSY):
                raise
    if not real.is_relative_to(paths.ROOT) and real.exists() and not real.is_file():
        raise OSError(errno.ENXIO, "not a regular file")
    if mode is not None or real.exists():
        os.fchmod(received.fileno(), real.stat().st_mode if mode is None else mode)
    os.fsync(received.fileno())
    shutil.move(received.name, real)
    return None


async def write(
    channel: Channel,
    path: str,
    append: bool,
    mode: int | None,
    expected: str | None = None,
    beginning: Beginning | None = None,
) -> None:
    """With a `beginning`, only that is replaced, and what was appended since it was read stays."""
    with paths.unlocked(given := paths.from_text(path)) as real:
        if real.is_dir():
            raise OSError(errno.EISDIR, "a folder")
    with _removed_afterwards(_scratch("upload")) as upload, upload.open("xb+") as received:
        if append:
            upload.unlink()  # So that closing it frees its room.
        async for chunk in channel:
            received.write(chunk)
        received.flush()
        await processes.MAY_CHANGE.wait()
        paths.unlock_for_good()
        with paths.unlocked(given, paths.WRITE) as real:
            files.check_version(real, expected)
            real.parent.mkdir(parents=True, exist_ok=True)
            if append:
                size = _append(received, real)
            else:
                size = received.tell()
                _save(received, real, mode, expected, beginning)
            paths.sync_folders(real.parent)
    await channel.tell(size=size)
