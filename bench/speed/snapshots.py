"""A workspace's snapshot and fork, beside a copy of the same files."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from bench.speed.load import in_turns
from bench.speed.rows import Row

# As a project with its packages: 5,000 files of 8 KiB of text, and 100 MiB that do not compress.
FILES = """
import os
for n in range(%d):
    os.makedirs(f"d{n // 50}", exist_ok=True)
    open(f"d{n // 50}/{n}.txt", "w").write(os.urandom(4096).hex())
open("large", "wb").write(os.urandom(%d))
"""


async def snapshots(environment):
    service, rounds = environment.server.service, environment.size(5, 1)
    code = FILES % (environment.size(5000, 50), environment.size(100 * 2**20, 2**20))
    (_, key), http, remove = await service.agent(), service.http, {"X-Confirm": "remove"}

    async def ask(path, **fields):
        return (await http.post(path, json=fields, headers=key)).raise_for_status().json()

    url, forks = (await ask("/api/workspaces"))["url"], []
    await ask(f"{url}/exec", command=f"{code}os.system('sync')", language="python")
    snapshot = (await ask(f"{url}/snapshots"))["snapshotId"]

    async def fork():
        forks.append((await ask("/api/workspaces", **{"from": snapshot}))["url"])

    with tempfile.TemporaryDirectory(dir=environment.folder) as folder:
        (source := Path(folder, "source")).mkdir()
        await asyncio.to_thread(subprocess.run, ["python3", "-c", code], cwd=source, check=True)
        os.sync()

        async def copy():
            command = ["sh", "-c", 'cp -a source "$(mktemp -dp .)" && sync']
            await asyncio.to_thread(subprocess.run, command, cwd=folder, check=True)

        callers = map(_timed, (lambda: ask(f"{url}/snapshots"), fork, copy))
        taken, forked, plain = await in_turns(list(callers), rounds, 1)
    for name, ours in (("A snapshot", taken), ("A fork", forked)):
        yield Row(f"{name} of 5,001 files, 139 MiB", "ms", ours, "`cp -a` and `sync`", plain, 1.5)
    for each in (url, *forks):
        await http.delete(each, headers=remove)


def _timed(job):
    async def call():
        started = time.perf_counter()
        await job()
        return (time.perf_counter() - started) * 1000

    return call
