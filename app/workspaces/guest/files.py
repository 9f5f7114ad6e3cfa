"""File operations below /sandbox. A link may lead anywhere in the box, but is not followed out."""

import asyncio
import errno
import io
import itertools
import json
import os
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import suppress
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


def _version(found: os.stat_result) -> str:
    return f"{found.st_ino:x}-{found.st_size:x}-{found.st_ctime_ns:x}"


def check_version(path: Path, expected: str | None) -> None:
    """None expects nothing, and "" that there is no such file."""
    if expected is not None and expected != (_version(path.stat()) if path.exists() else ""):
        raise OSError(errno.ESTALE, "it has changed")


def open_regular(path: Path, flags: int, mode: str) -> io.FileIO:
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


async def _tell_facts(channel: Channel, found: os.stat_result) -> None:
    is_folder = stat.S_ISDIR(found.st_mode)
    size = 0 if is_folder else found.st_size
    await channel.tell(
        is_folder=is_folder, size=size, modified=found.st_mtime, version=_version(found)
    )


async def read(channel: Channel, path: str, form: str, in_part: bool = False) -> None:
    """Sends metadata and then, by `form`: nothing ("facts"), the "content" or a "download".

    Of a file that is read `in_part`, it sends the bytes that the host then asks for.
    """
    real = within(path)
    if real.is_dir():
        listing = json.dumps(_entries(real)).encode() if form == "content" else b""
        await _tell_facts(channel, real.stat())
        for chunk in _zipped(real) if form == "download" else [listing]:
            await channel.send(chunk)
            await asyncio.sleep(0)
        return
    with open_regular(real, os.O_RDONLY, "rb") as file:
        await _tell_facts(channel, found := os.fstat(file.fileno()))
        left = 0 if form == "facts" else found.st_size
        if in_part:
            part = json.loads(await channel.receive())
            left = part["stop"] - file.seek(part["start"])
        while chunk := file.read(min(left, CHUNK)):
            left -= len(chunk)
            await channel.send(chunk)


async def make_folder(channel: Channel, path: str) -> None:
    within(path).mkdir(parents=True, exist_ok=True)
    await channel.tell()


async def remove(channel: Channel, path: str, recursive: bool, expected: str | None = None) -> None:
    target = within(Path(path).parent) / Path(path).name
    check_version(target, expected)
    if target.is_symlink() or not target.is_dir():
        target.unlink()
    elif recursive:
        shutil.rmtree(target)
    else:
        target.rmdir()
    await channel.tell()


def _versions(folder: str) -> dict[str, str]:
    found = {}
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    for path in itertools.islice(paths, MAX_ENTRIES):
        with suppress(OSError):
            found[path] = _version(os.lstat(path))
    return found


async def watch(channel: Channel, path: str, most: int) -> None:
    """Sends the first files below `path` that were written between the host's two messages."""
    await channel.receive()
    before = _versions(path)
    await channel.receive()
    changed = [name for name, version in _versions(path).items() if before.get(name) != version]
    # The shorter first, so that figure-9 precedes figure-10.
    changed.sort(key=lambda name: (len(name), name))
    names = [os.fsencode(name).decode(errors="replace") for name in changed[:most]]
    await channel.send(json.dumps(names).encode())
