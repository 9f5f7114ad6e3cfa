"""File operations below /sandbox. A link may lead anywhere in the box, but is not followed out."""

import asyncio
import errno
import io
import json
import os
import secrets
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from .mux import CHUNK, Channel

ROOT = Path("/sandbox")
MAX_ENTRIES = 50_000


def within(path: str | Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(ROOT):
        raise OSError(errno.EXDEV, "outside the workspace")
    return real


def _open_regular(path: Path, flags: int, mode: str) -> io.FileIO:
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o644)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.ENXIO, "not a regular file")
    return io.FileIO(descriptor, mode)


def _entries(folder: Path) -> list[dict[str, Any]]:
    entries = []
    for name in sorted(os.listdir(folder), key=str.lower)[:MAX_ENTRIES]:
        entry: dict[str, Any] = {"name": os.fsencode(name).decode(errors="replace"), "type": "file"}
        with suppress(OSError):
            found = (folder / name).stat()
            if stat.S_ISDIR(found.st_mode):
                entry["type"] = "directory"
            elif stat.S_ISREG(found.st_mode):
                entry["size"] = found.st_size
        entries.append(entry)
    return entries


class _Spool(io.RawIOBase):
    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: Any) -> int:
        self.data += data
        return len(data)

    def take(self) -> bytes:
        taken, self.data = bytes(self.data), bytearray()
        return taken


def _zipped(folder: Path) -> Iterator[bytes]:
    """Folders and regular files; links and the like are left out."""
    spool = _Spool()
    with zipfile.ZipFile(spool, "w") as archive:
        for parent, folders, names in os.walk(folder):
            for path in (Path(parent, name) for name in sorted(folders + names)):
                name = os.fsencode(path.relative_to(folder)).decode(errors="replace")
                if path.is_symlink() or not os.access(path, os.R_OK):
                    continue
                if path.is_dir():
                    archive.mkdir(name, 0o755)
                elif path.is_file():
                    entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                    entry.compress_type = zipfile.ZIP_DEFLATED
                    with path.open("rb") as file, archive.open(entry, "w") as packed:
                        while chunk := file.read(4 * CHUNK):
                            packed.write(chunk)
                            yield spool.take()
    yield spool.take()


async def read(channel: Channel, path: str, form: str) -> None:
    """Sends metadata and then, by `form`: nothing ("facts"), the "content" or a "download"."""
    real = within(path)
    if real.is_dir():
        listing = json.dumps(_entries(real)).encode() if form == "content" else b""
        await channel.tell(is_folder=True, size=0, modified=real.stat().st_mtime)
        for chunk in _zipped(real) if form == "download" else [listing]:
            await channel.send(chunk)
            await asyncio.sleep(0)
        return
    with _open_regular(real, os.O_RDONLY, "rb") as file:
        found = os.fstat(file.fileno())
        await channel.tell(is_folder=False, size=found.st_size, modified=found.st_mtime)
        left = 0 if form == "facts" else found.st_size
        while chunk := file.read(min(left, CHUNK)):
            left -= len(chunk)
            await channel.send(chunk)


@contextmanager
def _upload() -> Iterator[Path]:
    """A place for a file until it is whole. boot.sh clears what a stop has left here."""
    (folder := ROOT / ".uploads").mkdir(exist_ok=True)
    try:
        yield (path := folder / secrets.token_hex(8))
    finally:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            folder.rmdir()


async def write(channel: Channel, path: str, append: bool, mode: int | None) -> None:
    """A write that fails or is cut short leaves the file as it was."""
    real = within(path)
    if real.is_dir():
        raise OSError(errno.EISDIR, "a folder")
    real.parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    with (
        nullcontext(real) if append else _upload() as target,
        _open_regular(target, flags, "ab") as file,
    ):
        before = file.tell()
        try:
            async for chunk in channel:
                if file.write(chunk) < len(chunk):
                    raise OSError(errno.ENOSPC, "the disk is full")
            if mode is not None or real.exists():
                target.chmod(real.stat().st_mode if mode is None else mode)
            os.fsync(file.fileno())
            target.rename(real)
        except OSError:
            file.truncate(before)
            raise
        size = file.tell()
    await channel.tell(size=size)


async def make_folder(channel: Channel, path: str) -> None:
    within(path).mkdir(parents=True, exist_ok=True)
    await channel.tell()


async def remove(channel: Channel, path: str, recursive: bool) -> None:
    target = within(Path(path).parent) / Path(path).name
    if target.is_symlink() or not target.is_dir():
        target.unlink()
    elif recursive:
        shutil.rmtree(target)
    else:
        target.rmdir()
    await channel.tell()
