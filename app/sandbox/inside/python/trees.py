"""Files as a list, to make them again elsewhere: trees.py PATH... prints it, trees.py reads it."""

import marshal
import os
import stat
import sys

Entry = tuple[str, int, bytes]
"""A path, its mode, and a file's content or a link's target."""


def content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def entries(path: str) -> list[Entry]:
    """Itself, and then all below it in the order of their making, as a folder lists them."""
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        below = sorted(os.scandir(path), key=os.DirEntry.inode)
        return [(path, mode, b""), *(it for each in below for it in entries(each.path))]
    if stat.S_ISLNK(mode):
        return [(path, mode, os.fsencode(os.readlink(path)))]
    return [(path, mode, content(path))] if stat.S_ISREG(mode) else []


def make(listed: list[Entry]) -> None:
    for path, mode, data in listed:
        if stat.S_ISDIR(mode):
            os.mkdir(path, mode & 0o777)
        elif stat.S_ISLNK(mode):
            os.symlink(data, path)
        else:
            with open(
                os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb"
            ) as file:
                file.write(data)


if __name__ == "__main__":
    if paths := sys.argv[1:]:
        found = [it for path in paths if os.path.lexists(path) for it in entries(path)]
        sys.stdout.buffer.write(marshal.dumps(found))
    else:
        make(marshal.load(sys.stdin.buffer))
