"""The workspace's `sync` command. sync(2) and syncfs(2) are filtered, because they could flush the
host's file systems, so this calls fsync on all that has changed since the workspace started."""

import os
import sys
from contextlib import suppress

arguments = set(sys.argv[1:])
if arguments and not arguments & {"-f", "--file-system"}:
    os.execv("/bin/sync", sys.argv)  # It calls fsync on the files that are named.

installed = os.stat(__file__).st_mtime_ns
for folder, _, names in os.walk("/sandbox"):
    for path in (folder, *(os.path.join(folder, name) for name in names)):
        with suppress(FileNotFoundError, PermissionError):
            is_stored = not os.path.islink(path) and (path == folder or os.path.isfile(path))
            if is_stored and os.stat(path).st_ctime_ns >= installed:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                os.fsync(descriptor)
                os.close(descriptor)
