"""What one test case could leave for the next: files are put back, and the rest is compared."""

import ctypes
import fcntl
import os
import stat
from contextlib import suppress

from trees import content, entries, make

FOLDERS = [each for each in ("/tmp", "/dev/shm", "/dev/mqueue") if os.path.isdir(each)]
_COUNTERS = ("self/limits", "self/autogroup", "net/dev", "net/snmp", "net/snmp6")
_OF_THIS_PROCESS = list(filter(os.path.exists, (f"/proc/{name}" for name in _COUNTERS)))
_GET_FLAGS = 0x80086601
_getdents = ctypes.CDLL(None).getdents64
# Room for the entries `.` and `..`, which come first, and for no other.
_TWO_ENTRIES = ctypes.create_string_buffer(48)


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
    """What a case may change in this process, its folders or its network's counters,
    and the sockets that outlive it."""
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
        self._entries, self._settings = entries("/tmp")[1:], settings()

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
        make(self._entries)
        os.chdir("/tmp/work")
        return settings() == self._settings
