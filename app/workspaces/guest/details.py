"""All that is known of files, anywhere in the box, and their changes as they happen."""

import asyncio
import ctypes
import errno
import json
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from app.sandbox.mux import Channel

from . import files, paths

_EVENT = struct.Struct("iIII")
_KINDS = {0x100 | 0x80: "create", 0x2: "write", 0x4: "chmod", 0x200: "remove", 0x40: "rename"}
_MOVED_IN, _OVERFLOWED, _IS_FOLDER = 0x80, 0x4000, 0x40000000
_MOST_EVENTS = 10_000


def _details(path: str) -> dict[str, Any]:
    """A link has those of its target, if that exists."""
    found, attributes = os.lstat(path), {}
    target = paths.as_text(os.path.realpath(path)) if stat.S_ISLNK(found.st_mode) else None
    with suppress(OSError):
        found = os.stat(path)
        attributes = {it: os.getxattr(path, it) for it in os.listxattr(path)}
    return {
        "path": paths.as_text(path),
        "mode": found.st_mode,
        "size": found.st_size,
        "modified": found.st_mtime,
        "is_own": found.st_uid == os.getuid(),
        "target": target,
        "attributes": {paths.as_text(key): paths.as_text(it) for key, it in attributes.items()},
    }


def _below(folder: str, depth: int) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        yield entry.path
        if depth > 1 and entry.is_dir(follow_symlinks=False):
            with suppress(OSError):
                yield from _below(entry.path, depth - 1)


async def describe(channel: Channel, path: str, depth: int) -> None:
    """Of the path itself or, with a `depth`, of what is that far below it."""
    given, found, room = str(paths.from_text(path)), [], files.LONGEST_LISTING - 2
    os.lstat(given)
    for each in _below(given, depth) if depth else [given]:
        with suppress(FileNotFoundError):
            found.append(json.dumps(_details(each)))
            if (room := room - len(found[-1]) - 1) < 0:
                raise OSError(errno.E2BIG, "too many entries")
    await channel.tell()
    await channel.send(f"[{','.join(found)}]".encode())


async def set_attributes(channel: Channel, path: str, prefix: str, values: dict[str, str]) -> None:
    """In place of all the file's extended attributes that start with `prefix`."""
    given = paths.from_text(path)
    with suppress(OSError):
        for name in os.listxattr(given):
            if name.startswith(prefix):
                os.removexattr(given, name)
    for name, value in values.items():
        os.setxattr(given, prefix + name, value.encode())
    await channel.tell()


class _Watcher:
    def __init__(self, top: str, is_recursive: bool, stack: ExitStack) -> None:
        self._libc, self._is_recursive = ctypes.CDLL(None, use_errno=True), is_recursive
        self._descriptor = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        stack.callback(os.close, self._descriptor)
        self._folders: dict[int, str] = {}
        self.events: list[tuple[str, str]] = []
        self.has_overflowed, self.changed = False, asyncio.Event()
        self._add(top)
        asyncio.get_running_loop().add_reader(self._descriptor, self.read)
        stack.callback(asyncio.get_running_loop().remove_reader, self._descriptor)

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), "inotify failed")
        return result

    def _add(self, folder: str, *, is_new: bool = False) -> None:
        watch = self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), sum(_KINDS))
        self._folders[self._checked(watch)] = folder
        for entry in os.scandir(folder) if self._is_recursive else ():
            if is_new:  # It came before the folder was watched.
                self._note("create", entry.path, is_whole=entry.is_file(follow_symlinks=False))
            if entry.is_dir(follow_symlinks=False):
                with suppress(FileNotFoundError, PermissionError):
                    self._add(entry.path, is_new=is_new)

    def _note(self, kind: str, path: str, *, is_whole: bool) -> None:
        self.has_overflowed |= len(self.events) >= _MOST_EVENTS
        if not (self.has_overflowed or os.path.basename(path).startswith((".tollbox-", ".exec-"))):
            self.events += [(kind, path), ("write", path)] if is_whole else [(kind, path)]
        self.changed.set()

    def read(self) -> None:
        with suppress(BlockingIOError):
            data, at = os.read(self._descriptor, 2**20), 0
            while at < len(data):
                watch, mask, _, size = _EVENT.unpack_from(data, at)
                at += _EVENT.size + size
                name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                path = os.path.join(self._folders.get(watch, ""), name)
                self.has_overflowed |= bool(mask & _OVERFLOWED)
                for kind in (kind for bits, kind in _KINDS.items() if name and mask & bits):
                    self._note(kind, path, is_whole=mask == _MOVED_IN)
                    if kind == "create" and mask & _IS_FOLDER and self._is_recursive:
                        with suppress(OSError):
                            self._add(path, is_new=True)


async def observe(channel: Channel, path: str, recursive: bool) -> None:
    """Answers each message, a number of seconds to wait at most, with what has changed since the
    last: a message for each event, and then one without."""
    if not stat.S_ISDIR(os.stat(top := str(paths.from_text(path))).st_mode):
        raise OSError(errno.ENOTDIR, "not a folder")
    with ExitStack() as stack:
        watcher = _Watcher(top, recursive, stack)
        await channel.tell()
        async for seconds in channel:
            with suppress(TimeoutError):
                await asyncio.wait_for(watcher.changed.wait(), float(seconds))
            watcher.read()
            events, watcher.events = watcher.events, []
            watcher.changed.clear()
            if watcher.has_overflowed:
                raise OSError(errno.E2BIG, "too many events")
            for kind, changed in events:
                details = None
                with suppress(OSError):
                    details = _details(changed)
                await channel.tell(kind=kind, path=paths.as_text(changed), details=details)
            await channel.tell()
