"""Installs one program from conda-forge: conda_forge.py SPEC FOLDER"""

import asyncio
import sys

import rattler


async def main(spec: str, folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
