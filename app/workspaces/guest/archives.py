"""A folder as a zip that any system can unpack, with a note of all that is not as on the disk."""

import io
import itertools
import json
import os
import re
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from app.sandbox.mux import CHUNK

from . import downloads, paths

_NOTE = "MISSING-OR-RENAMED.txt"
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f\\:*?"<>|\udc80-\udcff]|[. ]\Z'
    r"|\A(?=(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|\Z))",
    re.IGNORECASE,
)
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 59)


class _Spool(io.RawIOBase):
    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, data: Any) -> int:
        self.data += data
        return len(data)

    def take(self) -> bytes:
        taken, self.data = bytes(self.data), bytearray()
        return taken


def _unused(name: str, taken: set[str]) -> str:
    """Adds it to `taken`. Windows and macOS do not tell names apart by their case."""
    stem, suffix = os.path.splitext(name)
    choices = itertools.chain([name], (f"{stem} ({n}){suffix}" for n in itertools.count(2)))
    chosen = next(each for each in choices if each.casefold() not in taken)
    taken.add(chosen.casefold())
    return chosen


def _portable(names: Iterable[str], taken: set[str]) -> dict[str, str]:
    """Each name's name in the zip. Those that need no change have the first choice."""
    ordered = sorted(names, key=lambda name: (bool(_NOT_ON_WINDOWS.search(name)), name))
    return {name: _unused(_NOT_ON_WINDOWS.sub("_", name), taken) for name in ordered}


def _quoted(path: object) -> str:
    return json.dumps(paths.as_text(str(path)), ensure_ascii=False)


def _pack(archive: zipfile.ZipFile, path: Path, name: str) -> Iterator[None]:
    with downloads.opened(path) as file:
        found = os.fstat(file.fileno())
        entry = zipfile.ZipInfo(name, max(_EARLIEST, min(_LATEST, time.gmtime(found.st_mtime)[:6])))
        entry.external_attr = (found.st_mode | stat.S_IRUSR) << 16
        entry.compress_type = zipfile.ZIP_DEFLATED
        left = entry.file_size = found.st_size
        with archive.open(entry, "w") as packed:
            while chunk := file.read(min(left, 4 * CHUNK)):
                left -= packed.write(chunk)
                yield


def _what_it_is(path: Path, mode: int) -> str:
    if not stat.S_ISLNK(mode):
        return "not a regular file"
    with paths.unlocked(path.parent):
        return f"a link to {_quoted(os.readlink(path))}"


def zipped(top: Path) -> Iterator[bytes]:
    spool, notes = _Spool(), []
    at_top: set[str] = set()
    waiting = [(top, "", stat.S_IFDIR)]
    with zipfile.ZipFile(spool, "w") as archive:
        while waiting:
            path, name, mode = waiting.pop()
            where = _quoted(str(path)[len(str(top)) + 1 :])
            try:
                if stat.S_ISREG(mode):
                    yield from (spool.take() for _ in _pack(archive, path, name))
                elif stat.S_ISDIR(mode):
                    found, above = paths.children(path), name and f"{name}/"
                    names = _portable(found, set() if name else at_top)
                    waiting += [
                        (path / it, above + names[it], found[it].st_mode) for it in reversed(names)
                    ]
                    if name:
                        archive.mkdir(name, 0o755)
                else:
                    notes.append(f"{where} is missing: {_what_it_is(path, mode)}\n")
                    continue
            except OSError as error:
                notes.append(f"{where} is missing: {error.strerror}\n")
                continue
            if name and name.rpartition("/")[2] != path.name:
                notes.append(f"{where} is here as {_quoted(name)}\n")
            yield spool.take()
        if notes:
            archive.writestr(_unused(_NOTE, at_top), "".join(notes), zipfile.ZIP_DEFLATED)
    yield spool.take()
