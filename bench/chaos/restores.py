"""Kills every server, and puts their backups into empty folders and an empty database."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from harness.services import TOLLBOX, variables


async def back_up_and_restore(servers, old_url, new_url):
    """The URLs lead straight to PostgreSQL, and are None for SQLite."""
    await asyncio.gather(*(server.crash() for server in servers))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(len(servers))]
        for server, file in zip(servers, files, strict=True):
            await _command(server, old_url, "backup", file)
            for entry in server.given["data_dir"].iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for server, file in zip(servers, files, strict=True):
            await _command(server, new_url, "restore", file, *["--disks-only"] * (file != files[0]))
            if new_url:
                by_proxy = urlsplit(server.given["database_url"])
                server.given["database_url"] = by_proxy._replace(
                    path=urlsplit(new_url).path
                ).geturl()
    await asyncio.gather(*(server.start() for server in servers))


async def _command(server, database_url, *words):
    environment = variables(**server.given | {"database_url": database_url})
    done = await asyncio.to_thread(
        subprocess.run, [*TOLLBOX, *words], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed: {done.stderr}")
