"""The server listens before its slow checks, and sells a language only once it has passed."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from app.sandbox import warmup
from app.sandbox.choice import Isolation
from app.sandbox.languages import LANGUAGES
from app.sandbox.sandbox import Sandbox
from app.server import application
from harness.services import eventually, program

ADDED = replace(LANGUAGES["bash"], name="added", aliases=(), prints_version="echo 7.7")


@pytest.fixture
def with_added(monkeypatch, isolation):
    """The usual runtime, with Bash once more as an added language."""
    real = Isolation.open

    @contextmanager
    def open_with_added(_):
        with real(isolation) as backend:
            backend.languages = {**backend.languages, "added": ADDED}
            yield backend

    monkeypatch.setattr(Isolation, "open", open_with_added)
    monkeypatch.setattr(application, "RETRY_SECONDS", 0.2)
    return replace(isolation, packages=replace(isolation.packages, added=(ADDED,)))


class Check:
    def __init__(self):
        self.may_end, self.code = asyncio.Event(), ADDED.prints_version


@pytest.fixture
def check(monkeypatch):
    held, real = Check(), Sandbox.run

    async def run(sandbox, job, *more):
        if job.code == ADDED.prints_version:
            await held.may_end.wait()
            job = replace(job, code=held.code)
        return await real(sandbox, job, *more)

    monkeypatch.setattr(Sandbox, "run", run)
    return held


async def test_a_slow_check_delays_only_its_own_language(start_service, with_added, check):
    service = await asyncio.wait_for(start_service(isolation=with_added), 50)
    _, key = await service.agent()
    waiting = asyncio.create_task(service.execute(program("echo 1", "added"), key))

    assert (await service.execute(program("echo 2", "bash"), key)).json()["output"] == "2\n"
    assert (await service.health(200))["unavailableLanguages"].keys() >= {"added"}
    assert not waiting.done()
    check.may_end.set()

    assert (await waiting).json()["output"] == "1\n"
    for path in ("/llms.txt", "/"):
        assert "7.7" in (await service.http.get(path)).text


async def test_a_broken_language_is_refused_free_until_it_works(start_service, with_added, check):
    check.code = "exit 1"
    check.may_end.set()
    service = await start_service(isolation=with_added)
    wallet = service.wallet()

    refused = await service.execute(program("echo 1", "added"), wallet.pay())

    assert (refused.status_code, service.revenue()) == (503, 0)
    assert "added" in (await service.health(503))["reason"]
    assert (await service.http.get("/ready")).status_code == 200
    assert (await service.execute(program("1"), wallet.pay())).status_code == 200
    check.code = ADDED.prints_version
    await service.health(200)
    assert (await service.execute(program("echo 1", "added"), wallet.pay())).status_code == 200


@pytest.mark.root
async def test_no_python_run_is_charged_for_a_disk_that_is_still_being_read(
    start_service, monkeypatch
):
    is_read, started = threading.Event(), []
    monkeypatch.setattr(warmup, "_read_listed", lambda *_: started.append(is_read.wait(40)))
    service = await start_service(queue_seconds=0.2)
    try:
        refused = await service.execute(program("import numpy"), service.wallet().pay())
        assert (refused.status_code, service.revenue(), started) == (503, 0, [])
    finally:
        is_read.set()

    async def is_sold():
        return (await service.execute(program("1"), service.wallet().pay())).is_success

    await eventually(is_sold)
