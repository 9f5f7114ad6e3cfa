"""Holds large answers while their clients read them: in memory, and past a budget on the disk."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from app.concurrency import Budget
from app.store.volume import floor_of
from app.units import MIB
from tollbox.contract.errors import UnavailableError

MEMORY_BYTES = 32 * MIB
DISK_BYTES = 2048 * MIB
LARGE = 256 * 1024
_CHUNK = 256 * 1024


class Spooled:
    """One answer. Whoever has it must `close` it."""

    def __init__(self, content: bytes, on_close: Callable[["Spooled"], None] | None = None) -> None:
        self.size, self.content, self._on_close = len(content), content, on_close
        self.file: IO[bytes] | None = None
        """Has the answer in place of `content`, if it is on the disk."""

    async def chunks(self) -> AsyncIterator[bytes]:
        for at in range(0, self.size, _CHUNK):
            if self.file is None:
                yield self.content[at : at + _CHUNK]
            else:
                yield await asyncio.to_thread(os.pread, self.file.fileno(), _CHUNK, at)

    def close(self) -> None:
        on_close, self._on_close = self._on_close, None
        if on_close:
            on_close(self)


class Spool:
    """When the disk's budget is used up too, the client that has been reading for longest loses
    its connection. Its result was not delivered, so it is still owed."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._memory = Budget(MEMORY_BYTES)
        self._on_disk: dict[Spooled, Callable[[], None]] = {}

    async def hold(self, content: bytes, disconnect: Callable[[], None]) -> Spooled:
        """Raises UnavailableError if there is no room for it anywhere."""
        if len(content) <= LARGE:
            return Spooled(content)
        if len(content) <= MEMORY_BYTES and self._memory.take(len(content)):
            return Spooled(content, self._release_memory)
        while (
            self._on_disk and sum(each.size for each in self._on_disk) + len(content) > DISK_BYTES
        ):
            self._on_disk.pop(next(iter(self._on_disk)))()
        if file := await asyncio.to_thread(self._write, content):
            spooled = Spooled(content, self._release_file)
            spooled.file, spooled.content, self._on_disk[spooled] = file, b"", disconnect
            return spooled
        if self._memory.take(len(content)):
            return Spooled(content, self._release_memory)
        message = "Too many large answers are being sent. Send the same request again."
        raise UnavailableError("busy", f"{message} You will not be charged twice.")

    def _write(self, content: bytes) -> IO[bytes] | None:
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free > len(content) + 2 * floor_of(self._folder):
                file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 - Spooled closes it.
                file.write(content)
                file.flush()
                return file
        return None

    def _release_memory(self, spooled: Spooled) -> None:
        self._memory.give_back(spooled.size)

    def _release_file(self, spooled: Spooled) -> None:
        self._on_disk.pop(spooled, None)
        if spooled.file:
            asyncio.get_running_loop().run_in_executor(None, spooled.file.close)
