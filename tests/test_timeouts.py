"""A hung test fails by name, the run goes on, and its servers are stopped."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.leftovers import boxes_of

ROOT = Path(__file__).parents[1]
# The loop is in a callback when the time is up, and uvloop only logs what a callback raises.
HANGS_IN_UVLOOP = """
import asyncio, json, os, pathlib, time
import pytest, uvloop
from tests.support.leftovers import descendants

@pytest.mark.timeout(1, func_only=True)
async def test_hangs(service, database_url):
    loop = asyncio.get_running_loop()
    assert isinstance(loop, uvloop.Loop)
    started = {"urls": [service.chain.url, database_url], "pids": descendants(os.getpid())}
    started["worker"] = os.getpid()
    pathlib.Path(__file__).with_name("started.json").write_text(json.dumps(started))
    loop.call_soon(time.sleep, 5)
    await asyncio.Event().wait()
"""
HANGS_IN_TEARDOWN = """
import time
import pytest

@pytest.fixture
def stuck():
    yield
    time.sleep(600)

@pytest.mark.timeout(1)
def test_hangs(stuck):
    assert 1 == 2
"""
COMES_AFTER = """
def test_comes_after():
    assert 1 == 1
"""


def run_pytest(folder, source, *options):
    """With this project's settings and fixtures."""
    (folder / "test_hang.py").write_text(source + COMES_AFTER)
    command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--rootdir", folder]
    command += ["-p", "tests.conftest", "-p", "no:cacheprovider", "-n", "1", "-rfp", *options]
    command += [folder / "test_hang.py"]
    # A killed worker leaves its temporary folders behind.
    with tempfile.TemporaryDirectory() as temporary:
        os.chmod(temporary, 0o711)  # PostgreSQL runs as another user.
        environment = os.environ | {"TMPDIR": temporary}
        return subprocess.run(
            command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
        )


def outcomes(done):
    return sorted(re.findall(r"^(PASSED|FAILED) \S*::(\w+)", done.stdout, re.MULTILINE))


def is_running(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False)
    return listed.stdout.strip()[:1] not in (b"", b"Z")


@pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]
)
@pytest.mark.slow
def test_a_test_that_hangs_in_uvloop_fails_once_and_leaves_nothing_running(
    tmp_path, isolation, database
):
    done = run_pytest(tmp_path, HANGS_IN_UVLOOP, "-m", "", "-k", f"{database} or comes_after")

    assert outcomes(done) == [("FAILED", "test_hangs"), ("PASSED", "test_comes_after")], done.stdout
    assert done.returncode == 1
    assert re.search(rf"Timeout after 1 s: \S*test_hangs\[{database}", done.stderr), done.stderr
    assert "most recent call first" in done.stderr
    started = json.loads((tmp_path / "started.json").read_text())
    assert started["pids"]
    assert list(filter(is_running, started["pids"])) == []
    for url in filter(None, started["urls"]):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(url).port))
    with isolation.open():  # Like any server that starts, this removes a dead one's empty cgroups.
        assert boxes_of(started["worker"], isolation) == []


@pytest.mark.slow
def test_a_teardown_that_hangs_after_a_failure_is_ended_too(tmp_path):
    done = run_pytest(tmp_path, HANGS_IN_TEARDOWN)

    assert set(outcomes(done)) == {("FAILED", "test_hangs"), ("PASSED", "test_comes_after")}
    assert "Timeout after 1 s" in done.stderr
