"""Reads the common libraries into the page cache, so that no paid call waits for a slow disk."""

import asyncio
import functools
import os
from contextlib import suppress
from pathlib import Path

from app.sandbox.backends.native import Native
from app.sandbox.pool import Pool
from app.sandbox.runtime import LIBRARY_FILES


async def read_libraries(pool: Pool) -> None:
    """Does nothing for the Docker backend, whose files only the engine can reach."""
    if isinstance(pool.backend, Native):
        await asyncio.to_thread(_read_listed, Path(pool.backend.runtime, LIBRARY_FILES))


@functools.cache
def _read_listed(listing: Path) -> None:
    with open(os.devnull, "wb") as null:
        for path in listing.read_text().splitlines():
            # A system upgrade may have replaced a shared library since the list was made.
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                # Unlike read, this copies nothing, so a cached file costs microseconds.
                while os.sendfile(null.fileno(), file.fileno(), None, 2**30):
                    pass
