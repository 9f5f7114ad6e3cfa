"""A small volume for a server's data folder, which another program fills."""

import asyncio
import errno
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, contextmanager

# A server wants 25 MiB free for each call under way, so a smaller one would stop sales unfilled.
_SIZE = "800m"


class Disk:
    def __init__(self, folder):
        self.folder, self._filler = folder, folder / "filler"

    @contextmanager
    def mounted(self):
        """Afterwards, the folder is a plain one with a copy of what the volume held."""
        self.folder.mkdir(parents=True)
        options = f"size={_SIZE},mode=711"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "chaos", self.folder], check=True)
        try:
            yield self
        finally:
            try:
                copy = shutil.copytree(self.folder, self.folder.with_suffix(".copy"))
            finally:
                subprocess.run(["umount", "--lazy", self.folder], check=True)
            copy.replace(self.folder)

    @asynccontextmanager
    async def full(self, *, refill):
        """No byte is free. With `refill`, whatever the server frees is taken as well."""
        await asyncio.to_thread(self._fill)
        ended = asyncio.Event()

        async def keep_full():
            while refill and not ended.is_set():
                await asyncio.to_thread(self._fill)
                await asyncio.sleep(0.02)

        filling = asyncio.create_task(keep_full())
        try:
            yield
        finally:
            ended.set()
            await filling
            self._filler.unlink()

    def _fill(self):
        with self._filler.open("ab") as file:
            while free := shutil.disk_usage(self.folder).free:
                try:
                    os.posix_fallocate(file.fileno(), self._filler.stat().st_size, free // 2 + 1)
                except OSError as error:  # The server may have written in the meantime.
                    if error.errno != errno.ENOSPC:
                        raise
