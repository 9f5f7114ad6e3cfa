"""What one test case could leave for the next: files are put back, and the rest is compared."""

import os
import stat

FOLDERS = [each for each in ("/tmp", "/dev/shm", "/dev/mqueue") if os.path.isdir(each)]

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


def settings() -> object:
    """What a case may change in this process or its folders, and the sockets that outlive it."""
    sockets = content("/proc/net/sockstat").split()
    return (
        content("/proc/self/limits"),
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getaffinity(0),
        [sockets[sockets.index(name) + 1] for name in (b"used", b"tw")],
        os.stat("/tmp").st_mode,
        os.stat("/dev/shm").st_mode,
        os.listxattr("/tmp"),
        os.listxattr("/dev/shm"),
    )


class State:
    """As it is when this is made. No other process may be alive then, or during `restore`."""

    def __init__(self) -> None:
        self._entries, self._settings = entries("/tmp"), settings()

    def restore(self) -> bool:
        """False, or an exception, if something of the last case may be left."""
        for folder in FOLDERS:
            empty(folder)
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
