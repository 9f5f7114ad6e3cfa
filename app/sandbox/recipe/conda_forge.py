"""Installs programs from conda-forge: conda_forge.py FOLDER CACHE SPEC..."""

import asyncio
import os
import sys
from datetime import UTC, datetime

import rattler

# Later uploads are ignored, which pins whatever the named packages depend on.
AS_OF = datetime(2026, 12, 25, tzinfo=UTC)


async def main(folder: str, cache: str, *specs: str) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        virtual_packages=rattler.VirtualPackage.detect(),
        exclude_newer=AS_OF,
    )
    # Folders that share a cache share their packages' files, as hard links.
    await rattler.install(records, folder, cache_dir=cache, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
os._exit(0)  # The threads of rattler can crash an interpreter that shuts down in order.
