"""A native sandbox boots at idle priority, until a call asks for it."""

import asyncio
import errno
import threading
from pathlib import Path

import pytest

from app.sandbox.backends import cgroups
from app.sandbox.languages import LANGUAGES
from app.sandbox.sandbox import Sandbox
from app.sandbox.tiers import SMALLEST

pytestmark = pytest.mark.root


@pytest.fixture
def backend(isolation):
    with isolation.open() as backend:
        yield backend


def priority(sandbox):
    """Whether it is idle, and its share of the usual weight."""
    folder = Path(sandbox.box._cgroup._cpu)
    is_v2 = (folder / "cpu.weight").exists()
    name, usual = ("cpu.weight", 100) if is_v2 else ("cpu.shares", 1024)
    return (folder / "cpu.idle").read_text() == "1\n", int((folder / name).read_text()) / usual


@pytest.mark.parametrize("paused_at", ["pids.max", "cpu.idle"])
async def test_it_may_be_asked_for_while_its_cgroup_is_being_set_up(
    backend, monkeypatch, paused_at
):
    # The kernel refuses a weight for an idle cgroup. So the worst order is that the launcher
    # marks it idle right after any write by the event loop.
    paused, resumed, written = (threading.Event() for _ in range(3))
    write = cgroups._write

    def write_in_worst_order(path, value):
        if threading.current_thread() is threading.main_thread():
            write(path, value)
            resumed.set()
            written.wait(30)
        elif path.endswith(paused_at):
            paused.set()
            resumed.wait(30)
            write(path, value)
            written.set()
        else:
            write(path, value)

    monkeypatch.setattr(cgroups, "_write", write_in_worst_order)
    sandbox = Sandbox(backend, SMALLEST, LANGUAGES["bash"].boot)
    try:
        assert await asyncio.to_thread(paused.wait, 30)
        sandbox.box.raise_priority()
        resumed.set()
        await sandbox.ready()

        assert priority(sandbox) == (False, 0.25)
    finally:
        await sandbox.destroy()


async def test_it_is_idle_until_it_is_asked_for(backend):
    sandbox = Sandbox(backend, SMALLEST, LANGUAGES["bash"].boot)
    try:
        await sandbox._starting
        assert priority(sandbox)[0]

        await sandbox.ready()

        assert priority(sandbox) == (False, 0.25)
    finally:
        await sandbox.destroy()


async def test_a_priority_that_could_not_be_set_is_set_before_a_run(backend, monkeypatch):
    def refuse(path, value):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    sandbox = Sandbox(backend, SMALLEST, LANGUAGES["bash"].boot)
    try:
        await sandbox._starting
        with monkeypatch.context() as patch:
            patch.setattr(cgroups, "_write", refuse)
            with pytest.raises(OSError, match="allocate"):
                sandbox.box.raise_priority()

        await sandbox.ready()

        assert priority(sandbox) == (False, 0.25)
    finally:
        await sandbox.destroy()
