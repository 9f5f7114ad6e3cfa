"""What one test case could leave for the next: files are put back, and the rest is compared."""

import ctypes
import fcntl
import os
import stat
from contextlib import suppress

FOLDERS = [each for each in ("/tmp", "/dev/shm", "/dev/mqueue") if os.path.isdir(each)]
_OF_THIS_PROCESS = list(filter(os.path.exists, ("/proc/self/limits", "/proc/self/autogroup")))
_GET_FLAGS = 0x80086601
_getdents = ctypes.CDLL(None).getdents64
# Room for the entries `.` and `..`, which come first, and for no other.
_TWO_ENTRIES = ctypes.create_string_buffer(48)

Entry = tuple[str, int, bytes]
"""A path, its mode, and a file's content or a link's target."""


def content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def entries(folder: str) -> list[Entry]:
    """In the order of their making, so that a restored folder is listed as it was."""
    found = []
    for each in sorted(os.scandir(folder), key=os.DirEntry.inode):
        mode = each.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            found += [(each.path, mode, b""), *entries(each.path)]
        elif stat.S_ISLNK(mode):
            found.append((each.path, mode, os.fsencode(os.readlink(each.path))))
        elif stat.S_ISREG(mode):
            found.append((each.path, mode, content(each.path)))
    return found


def empty(folder: str) -> None:
    for each in list(os.scandir(folder)):
        if each.is_dir(follow_symlinks=False):
            empty(each.path)
            os.rmdir(each.path)
        else:
            os.unlink(each.path)


def is_empty(folder: str) -> bool:
    """Reads no name."""
    descriptor = os.open(folder, os.O_RDONLY)
    sizes = [_getdents(descriptor, _TWO_ENTRIES, size) for size in (len(_TWO_ENTRIES), 1)]
    os.close(descriptor)
    return sizes == [len(_TWO_ENTRIES), 0]


def empty_in_a_fork() -> None:
    """The names that a case chose must not pass through this process, which later cases copy."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    try:
        for folder in FOLDERS:
            empty(folder)
    finally:
        os._exit(0)


def attributes(folder: str) -> object:
    descriptor, flags = os.open(folder, os.O_RDONLY), b""
    with suppress(OSError):  # Before Linux 6.0, tmpfs has none.
        flags = fcntl.ioctl(descriptor, _GET_FLAGS, bytes(8))
    os.close(descriptor)
    return flags, os.stat(folder).st_mode, os.listxattr(folder)


def settings() -> object:
    """What a case may change in this process or its folders, and the sockets that outlive it."""
    sockets = content("/proc/net/sockstat").split()
    return (
        *map(content, _OF_THIS_PROCESS),
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getaffinity(0),
        [sockets[sockets.index(name) + 1] for name in (b"used", b"tw")],
        *map(attributes, FOLDERS),
    )


class State:
    """As it is when this is made. No other process may be alive then, or during `restore`."""

    def __init__(self) -> None:
        self._entries, self._settings = entries("/tmp"), settings()

    def restore(self) -> bool:
        """False, or an exception, if something of the last case may be left."""
        with suppress(OSError):
            for path, mode, _ in reversed(self._entries):
                (os.rmdir if stat.S_ISDIR(mode) else os.unlink)(path)
        if not all(map(is_empty, FOLDERS)):
            empty_in_a_fork()
            if not all(map(is_empty, FOLDERS)):
                return False
        for folder in FOLDERS:
            os.utime(folder)
        # Every file is written anew: a write through mmap would not show in a file's times.
        for path, mode, data in self._entries:
            if stat.S_ISDIR(mode):
                os.mkdir(path, mode & 0o777)
            elif stat.S_ISLNK(mode):
                os.symlink(data, path)
            else:
                file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777)
                written = os.write(file, data)
                os.close(file)
                if written < len(data):
                    return False
        os.chdir("/tmp/work")
        return settings() == self._settings
