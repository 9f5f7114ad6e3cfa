"""The workspace's `sync` command. sync(2) and syncfs(2) are filtered, because they could flush the
host's file systems, so this calls fsync on all that has changed since the workspace started."""

import os
import stat
import sys
from contextlib import suppress

_STORED = (stat.S_IFREG, stat.S_IFDIR)


def flush(path: str, since: int) -> None:
    with suppress(FileNotFoundError, PermissionError):
        found = os.lstat(path)
        if found.st_ctime_ns >= since and stat.S_IFMT(found.st_mode) in _STORED:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            os.fsync(descriptor)
            os.close(descriptor)


def main() -> None:
    if sys.argv[1:] and {"-f", "--file-system"}.isdisjoint(sys.argv):
        os.execv("/bin/sync", sys.argv)  # It calls fsync on the files that are named.
    started = os.stat(__file__).st_mtime_ns  # The guest installs this file when it starts.
    for folder, _, names in os.walk("/sandbox"):
        for name in (*names, "."):
            flush(os.path.join(folder, name), started)


if __name__ == "__main__":
    main()
