"""Files that are being read for the host. Each stays whole if a write replaces it meanwhile."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import paths

_open: set[io.FileIO] = set()


@contextmanager
def opened(real: Path) -> Iterator[io.FileIO]:
    with paths.open_regular(real, os.O_RDONLY, "rb") as file:
        _open.add(file)
        try:
            yield file
        finally:
            _open.remove(file)


def detach_from(target: io.FileIO) -> None:
    """Whoever reads `target` goes on in a copy of what is left."""
    for file in _open:
        if os.path.sameopenfile(file.fileno(), target.fileno()):
            with tempfile.TemporaryFile(dir=paths.ROOT, buffering=0) as copy:
                copy.seek(file.tell())
                while os.sendfile(copy.fileno(), file.fileno(), copy.tell(), 2**30):
                    pass
                copy.seek(file.tell())
                os.dup2(copy.fileno(), file.fileno(), inheritable=False)
