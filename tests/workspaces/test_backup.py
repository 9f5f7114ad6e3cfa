"""A workspace that never stops writing is in the backup, as it was at one moment."""

import asyncio
import os
import signal
import subprocess

import pytest

from app.backup.restore import restore
from harness.services import TOLLBOX, eventually, variables
from tests.backup.folders import quietly
from tests.workspaces.clients import buy

pytestmark = [pytest.mark.root, pytest.mark.slow]

# Megabytes lie between the two counters, so a copy of no single moment shows them apart.
WRITER = """
import itertools, os, time
for n in itertools.count():
    for name in ("first", "last"):
        file = os.open(name, os.O_WRONLY)
        os.write(file, b"%9d" % n)
        os.fsync(file)
        os.close(file)
    time.sleep(0.001)
"""
PREPARE = "printf %9d 0 >first; head -c 30M /dev/urandom >between; printf %9d 0 >last"


async def counter(workspace):
    return int((await workspace.get("/fs/last")).text)


async def assert_writing(workspace):
    seen = await counter(workspace)

    async def has_moved():
        return await counter(workspace) > seen

    await eventually(has_moved, 60)


@pytest.fixture(scope="module")
async def busy(service):
    workspace = await buy(service)
    await workspace.put("writer.py", WRITER)
    await workspace.ask("POST", "/exec", json={"command": PREPARE})
    await workspace.ask("POST", "/exec", json={"command": "python writer.py >/dev/null 2>&1 &"})
    await assert_writing(workspace)
    return workspace


async def test_a_busy_disk_is_saved_whole_and_goes_on(service, busy, tmp_path):
    await busy.ask("POST", "/exec", json={"command": "echo never synced >note"})
    before = await counter(busy)

    done = await service.command("backup", tmp_path / "backup")

    assert done.returncode == 0, done.stderr
    await assert_writing(busy)
    await asyncio.to_thread(restore, tmp_path / "backup", None, tmp_path / "new", quietly)
    [disk] = tmp_path.glob("new/workspaces/*")

    def read(name):
        command = ["debugfs", "-R", f"cat {name}", disk]
        return subprocess.run(command, capture_output=True, check=True).stdout

    assert subprocess.run(["e2fsck", "-n", disk], check=False).returncode == 0
    assert before <= int(read("last")) <= int(read("first")) <= int(read("last")) + 1
    assert read("note") == b"never synced\n"
    assert read("between") == (await busy.get("/fs/between")).content


async def test_a_backup_that_is_killed_leaves_no_disk_frozen(service, busy, tmp_path):
    command = [*TOLLBOX, "backup", tmp_path / "backup"]
    with subprocess.Popen(
        command, env=variables(**service.given), start_new_session=True
    ) as backup:
        await asyncio.to_thread(wait_for_grandchild, backup, "cp")
        os.killpg(backup.pid, signal.SIGKILL)

    await assert_writing(busy)
    assert not (tmp_path / "backup").exists()


def wait_for_grandchild(process, name):
    def children(pid):
        with open(f"/proc/{pid}/task/{pid}/children") as listed:
            return listed.read().split()

    while process.poll() is None:
        try:
            for pid in (each for child in children(process.pid) for each in children(child)):
                with open(f"/proc/{pid}/comm") as comm:
                    if comm.read().strip() == name:
                        return
        except OSError:  # It has ended.
            continue
    raise AssertionError(f"{name} never ran")
