"""Runs in the box once the program is dead, and prints the files to return as JSON."""

import binascii
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

WORK = "/tmp/work"
CACHES = {"__pycache__", ".pytest_cache", ".git", "node_modules", "node-compile-cache"}
MAX_DEPTH = 30
MAX_PATH_BYTES = 1024
OUTSIDE = "written outside out/"


def by_number(name: str) -> list[tuple[int, str]]:
    """So that figure-2 comes before figure-10."""
    parts = ("".join(part) for _, part in groupby(name, str.isdecimal))
    return [(len(part), part) if part.isdecimal() else (256, part) for part in parts]


def walk(folder: str, depth: int = 0) -> Iterator[tuple[str, str | None]]:
    """Each path that is not a folder, with the reason if it cannot be returned."""
    try:
        names = sorted(os.listdir(folder), key=by_number)
    except OSError:
        yield folder, "not readable"
        return
    for name in names:
        path = f"{folder}/{name}"
        returned = path.startswith(f"{WORK}/out/")
        hidden = name in CACHES or (folder == "/tmp/home" and name.startswith("."))
        if path in (WORK, f"{WORK}/out") and os.path.isdir(path) and not os.path.islink(path):
            continue
        if hidden and not returned:
            continue
        if os.path.islink(path) or not os.path.isdir(path):
            yield path, None if returned else OUTSIDE
        elif depth >= MAX_DEPTH:
            yield path, f"more than {MAX_DEPTH} folders deep"
        else:
            yield from walk(path, depth + 1)


def everything() -> Iterator[tuple[str, str | None]]:
    for folder in (f"{WORK}/out", WORK, "/tmp"):
        if os.path.isdir(folder) and os.path.realpath(folder) == folder:
            yield from walk(folder)


def describe(name: str, content: bytes) -> str:
    try:
        text, encoding = content.decode(), "utf-8"
    except UnicodeDecodeError:
        text, encoding = "", "base64"
    # JSON spends six bytes on a control character.
    if encoding == "base64" or content.translate(None, bytes([9, 10, 13, *range(32, 256)])):
        text, encoding = binascii.b2a_base64(content, newline=False).decode(), "base64"
    return json.dumps({"path": name, "content": text, "encoding": encoding}, ensure_ascii=False)


def uploads() -> set[str]:
    path = "/tmp/home/.uploads"
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as names:
                return set(os.fsdecode(names.read(2**21)).split("\n"))
    return set()


class Collection:
    def __init__(self, stamp: int, max_files: int, max_bytes: int, main: str, wide: bool) -> None:
        """`wide`: files anywhere in the working directory are returned, not only those in out/."""
        self.main, self.wide, self.uploads = main, wide, uploads()
        self.stamp, self.max_files, self.max_bytes = stamp, max_files, max_bytes
        self.count = self.size = 0

    def add(self, path: str, name: str, reason: str | None) -> str | None:
        """Prints the file, or returns why not. Uploaded files that are unchanged need no reason."""
        found = os.lstat(path)
        if name == self.main or (reason and found.st_mtime == self.stamp and name in self.uploads):
            return None
        if self.wide and reason == OUTSIDE:
            reason = "written outside the working directory" if name[0] == "/" else None
        if reason:
            return reason
        if not stat.S_ISREG(found.st_mode):
            return "not a regular file"
        if path != f"{WORK}/{name}" or len(name.encode()) > MAX_PATH_BYTES:
            return f"the path is not UTF-8, or is over {MAX_PATH_BYTES} bytes"
        if self.count >= self.max_files:
            return f"over the limit of {self.max_files} files"
        if self.size + found.st_size > self.max_bytes:
            return f"over the limit of {self.max_bytes >> 20} MiB for all files"
        with open(path, "rb") as file:
            entry = describe(name, file.read(found.st_size))
        print("," if self.count else "", entry)
        self.count += 1
        self.size += found.st_size
        return None


def main() -> None:
    stamp, max_files, max_bytes, max_omitted, wide = map(int, sys.argv[1].split(","))
    os.set_blocking(1, True)
    # All at once, since other large results wait while the host reads this one.
    sys.stdout = open(1, "w", 3 * max_bytes, "utf-8")  # noqa: SIM115
    collection = Collection(stamp, max_files, max_bytes, sys.argv[2], bool(wide))
    omitted: list[dict[str, str]] = []
    print('{"files":[')
    for path, known_reason in everything():
        name = os.fsencode(path.removeprefix(f"{WORK}/")).decode(errors="replace")
        try:
            reason = collection.add(path, name, known_reason)
        except OSError:
            reason = "not readable"
        if reason and len(omitted) == max_omitted:
            omitted.append({"path": "...", "reason": "more files were left out than are listed"})
            break
        if reason:
            omitted.append({"path": name[:MAX_PATH_BYTES], "reason": reason})
    print('],"omitted":', json.dumps(omitted), "}")


main()
