"""Reads, lists and removes what is below /sandbox."""

import asyncio
import errno
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from app.sandbox.mux import CHUNK, Channel

from . import archives, downloads, paths

MAX_ENTRIES = 50_000
LONGEST_LISTING = 16 * 1024 * 1024


def _version(found: os.stat_result) -> str:
    # We change the mode of a folder or a locked file to open it, and with that its ctime.
    is_plain = stat.S_ISREG(found.st_mode) and found.st_mode & 0o600 == 0o600
    changed = found.st_ctime_ns if is_plain else found.st_mtime_ns
    return f"{found.st_ino:x}-{found.st_size:x}-{changed:x}"


def check_version(path: Path, expected: str | None) -> None:
    """None expects nothing, and "" that there is no such file."""
    if expected is not None and expected != (_version(path.stat()) if path.exists() else ""):
        raise OSError(errno.ESTALE, "it has changed")


def _listing(folder: Path, names: list[str]) -> bytes:
    """As many of `names` as one listing holds, as JSON."""
    entries, room = [], LONGEST_LISTING - 1
    for name in names[:MAX_ENTRIES]:
        entry: dict[str, Any] = {"name": paths.as_text(name), "type": "file"}
        if os.path.islink(f"{folder}/{name}"):
            entry["link"] = True
        with suppress(OSError):
            found = os.stat(f"{folder}/{name}")
            if stat.S_ISDIR(found.st_mode):
                entry["type"] = "directory"
            elif stat.S_ISREG(found.st_mode):
                entry["size"] = found.st_size
        if (room := room - len(encoded := json.dumps(entry)) - 1) < 0:
            break
        entries.append(encoded)
    return f"[{','.join(entries)}]".encode()


async def _tell_facts(channel: Channel, found: os.stat_result, count: int = 0) -> None:
    is_folder = stat.S_ISDIR(found.st_mode)
    size, version = 0 if is_folder else found.st_size, _version(found)
    await channel.tell(
        is_folder=is_folder, size=size, modified=found.st_mtime, version=version, count=count
    )


async def read(
    channel: Channel, path: str, form: str, in_part: bool = False, offset: int = 0
) -> None:
    """Sends metadata and then, by `form`: nothing ("facts"), the "content" or a "download".

    Of a file that is read `in_part`, it sends the bytes that the host then asks for. A folder's
    content is its entries from `offset` on.
    """
    names, listing = [], b""
    with paths.unlocked(paths.from_text(path)) as real:
        is_folder = stat.S_ISDIR((found := real.stat()).st_mode)
        if is_folder and form == "content":
            names = sorted(os.listdir(real), key=lambda name: (name.lower(), name))
            listing = _listing(real, names[offset:])
    if is_folder:
        await _tell_facts(channel, found, len(names))
        for chunk in archives.zipped(real) if form == "download" else [listing]:
            await channel.send(chunk)
            await asyncio.sleep(0)
        return
    with downloads.opened(real) as file:
        await _tell_facts(channel, found := os.fstat(file.fileno()))
        # A file in /proc has no size.
        size = found.st_size or (0 if real.is_relative_to(paths.ROOT) else LONGEST_LISTING)
        left = 0 if form == "facts" else size
        if in_part:
            part = json.loads(await channel.receive())
            left = part["stop"] - file.seek(part["start"])
        while chunk := file.read(min(left, CHUNK)):
            left -= len(chunk)
            await channel.send(chunk)


async def make_folder(channel: Channel, path: str) -> None:
    with paths.unlocked(paths.from_text(path), paths.WRITE) as real:
        real.mkdir(parents=True, exist_ok=True)
        paths.sync_folders(real)
    await channel.tell()


async def move(channel: Channel, path: str, target: str) -> None:
    """It replaces a file or an empty folder, and makes the folders above."""
    old, new = paths.from_text(path), paths.from_text(target)
    with (
        paths.unlocked(old.parent, paths.WRITE) as source,
        paths.unlocked(new.parent, paths.WRITE) as folder,
    ):
        os.lstat(source / old.name)
        folder.mkdir(parents=True, exist_ok=True)
        if source.stat().st_dev == folder.stat().st_dev:
            os.rename(source / old.name, folder / new.name)
        elif (folder / new.name).is_dir():
            raise OSError(errno.EISDIR, "a folder")
        else:
            shutil.move(source / old.name, folder / new.name)
        paths.sync_folders(source)
        paths.sync_folders(folder)
    await channel.tell()


def _remove_tree(top: Path) -> None:
    """shutil.rmtree stops at a locked folder, and at Python's limit on recursion."""
    folders = [top]
    for folder in folders:
        folder.chmod(paths.WRITE)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(folder / entry.name)
            else:
                os.unlink(entry)
    for folder in reversed(folders):
        folder.rmdir()


async def remove(channel: Channel, path: str, recursive: bool, expected: str | None = None) -> None:
    given = paths.from_text(path)
    with paths.unlocked(given.parent, paths.WRITE) as folder:
        check_version(target := folder / given.name, expected)
        if target.is_symlink() or not target.is_dir():
            target.unlink()
        elif recursive:
            _remove_tree(target)
        else:
            target.rmdir()
        paths.sync_folders(folder)
    await channel.tell()


def _versions(top: Path) -> Iterator[tuple[str, str]]:
    folders = [top]
    for folder in folders:
        with suppress(OSError):
            for name, found in paths.children(folder).items():
                if stat.S_ISDIR(found.st_mode):
                    folders.append(folder / name)
                else:
                    yield f"{folder}/{name}", _version(found)


async def watch(channel: Channel, path: str, most: int) -> None:
    """Sends the first files below `path` that were written between the host's two messages."""
    await channel.receive()
    before = dict(_versions(Path(path)))
    await channel.receive()
    changed = [name for name, version in _versions(Path(path)) if before.get(name) != version]
    # The shorter first, so that figure-9 precedes figure-10.
    changed.sort(key=lambda name: (len(name), name))
    await channel.send(json.dumps([paths.as_text(name) for name in changed[:most]]).encode())
