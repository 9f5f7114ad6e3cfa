"""Stored results: their size, their budget, and the disk that they are on."""

import asyncio
import errno
import shutil
import time
from unittest import mock

import pytest
from sqlalchemy import func, insert, select, text, update
from structlog.testing import capture_logs

from app.payments.ledger.claims import Ledger
from app.server import application
from app.store.db import SQLITE_FILE, WAL_BYTES, Database
from app.store.results import ResultBudget, Results
from app.store.tables import result_bytes, results
from app.store.volume import RESERVE_FILE
from app.units import MIB
from harness.services import eventually, program, sql
from harness.wallets import PRICE
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    first_claim,
    keyed,
    persist,
    run_of,
    status_and_code,
    unique_program,
)
from tests.support.volumes import mounted


@pytest.fixture(autouse=True)
def promptly(monkeypatch):
    monkeypatch.setattr(application, "_STORAGE_SECONDS", 0.1)
    monkeypatch.setattr(application, "_PRUNE_SECONDS", 0.1)


def returning(size):
    return program(f"head -c {size} /dev/urandom >out/a", "bash", "standard")


def stored(service):
    [(size,)] = sql(service, select(func.coalesce(func.sum(func.length(results.c.body)), 0)))
    return size


def expire(service):
    sql(service, update(results).values(expires_at=time.time() - 1))


@pytest.mark.parametrize(
    ("code", "own_bytes"),
    [
        ("head -c 2000000 /dev/zero; head -c 2000000 /dev/urandom >out/a", 4_000_000),
        ("head -c 2250000 /dev/urandom | base64 -w0", 3_000_000),
        (
            "for i in $(seq 40); do head -c 7500 /dev/urandom | base64 -w0 >&$((i % 2 + 1)); done",
            400_000,
        ),
        ("tr -dc '\\0-\\177' </dev/urandom | head -c 1000000", 1_000_000),
        ("head -c 45000 /dev/urandom | base64 -w0", 60_000),
    ],
    ids=["NULs and a file", "text", "both streams", "control characters", "small"],
)
async def test_a_result_takes_about_its_own_size_and_replays_whole(service, code, own_bytes):
    (_, key), body, before = (
        await service.agent(),
        program(code, "bash", "premium"),
        stored(service),
    )

    first, again = [await service.execute(body, keyed(key)) for _ in range(2)]

    assert (first.json()["success"], run_of(first)) == (True, run_of(again))
    assert stored(service) - before <= 1.2 * own_bytes


async def fits(service):
    await eventually(lambda: stored(service) <= service.settings.results_mib * MIB)


async def hang_up_on(service, runs, size):
    """A new payer, once the result that it will never collect is stored."""
    payer, key = await service.agent()
    await abandon(service, runs, payer, returning(size), key)
    runs.may_go.set()
    await first_claim(service, payer, lambda claim: claim.stored_at)
    return payer


def pruned(service, payer):
    return [bool(claim.pruned_at) for claim in claims_of(service, payer)]


@pytest.mark.parametrize("payers", [1, 8])
async def test_those_who_fill_the_budget_yield_and_no_call_is_refused(
    start_service, database_url, runs, payers
):
    service = await start_service(database_url=database_url, results_mib=2)
    (_, small), body = await service.agent(), returning(20_000)
    first = await service.execute(body, keyed(small))
    absent = await hang_up_on(service, runs, 600_000)
    heavy = [await service.agent() for _ in range(payers)]

    for _, key in heavy * (8 // payers):
        assert (await service.execute(returning(400_000), key)).status_code == 200
    await fits(service)

    assert run_of(await service.execute(body, keyed(small))) == run_of(first)
    assert pruned(service, absent) == [False]
    assert pruned(service, heavy[0][0])[0] or payers > 1
    assert (await service.execute(body, service.wallet().pay())).status_code == 200
    expire(service)
    await eventually(lambda: sql(service, select(result_bytes)) == [])


async def test_results_that_nobody_collects_go_before_a_small_buyers(start_service, runs):
    service = await start_service(results_mib=2)
    (_, small), body = await service.agent(), returning(20_000)
    first = await service.execute(body, keyed(small))

    for _ in range(5):
        await hang_up_on(service, runs, 600_000)
    await fits(service)

    assert run_of(await service.execute(body, keyed(small))) == run_of(first)
    assert (await service.execute(unique_program(), small)).status_code == 200


async def test_a_heavy_payer_waits_while_deleting_is_far_behind(tmp_path):
    with Database(None, tmp_path) as database:
        stored = Results(database, 60, ResultBudget(MIB))
        for payer, size in (("heavy", 200 * MIB), ("small", MIB)):
            await database.change(insert(result_bytes), payer=payer, size=size)

        await stored.count()

    assert (stored.error_for("heavy").code, stored.error_for("small")) == (
        "storage_share_used",
        None,
    )


async def test_retries_that_wait_for_one_run_take_no_room_from_others(
    start_service, runs, monkeypatch
):
    service = await start_service()
    usage = shutil.disk_usage(service.settings.data_dir)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=700 * MIB))
    monkeypatch.setattr(
        Ledger, "attach", attach := mock.create_autospec(Ledger.attach, side_effect=Ledger.attach)
    )
    (_, key), body = await service.agent(), unique_program()
    runs.may_go.clear()
    calls = asyncio.gather(*(service.execute(body, keyed(key)) for _ in range(30)))
    await eventually(lambda: attach.call_count == 29)

    other = asyncio.create_task(service.execute(body, service.wallet().pay()))
    await eventually(lambda: runs.started == 2 or other.done())
    runs.may_go.set()

    assert {reply.status_code for reply in [await other, *await calls]} == {200}


@pytest.mark.slow
async def test_pruning_keeps_the_log_small_and_its_space_is_reused(start_service):
    service = await start_service()
    (_, key), file = await service.agent(), service.settings.data_dir / SQLITE_FILE
    log, sizes = file.with_name(f"{SQLITE_FILE}-wal"), []

    for _ in range(2):
        for _ in range(8):
            assert (await service.execute(returning(3 * MIB), key)).status_code == 200
        expire(service)
        await eventually(lambda: log.stat().st_size > 2 * WAL_BYTES or not stored(service))
        assert log.stat().st_size <= 2 * WAL_BYTES
        sizes.append(file.stat().st_size)

    assert sizes[1] < 1.2 * sizes[0]


@pytest.fixture
def volume(tmp_path):
    """A real volume of 160 MiB."""
    with mounted("tmpfs", tmp_path, ("-t", "tmpfs", "-o", "size=160m")):
        yield tmp_path


def fill(file):
    with file.open("ab", buffering=0) as filler, pytest.raises(OSError, match=f"{errno.ENOSPC}"):  # noqa: PT012
        while True:
            filler.write(bytes(MIB))


@pytest.mark.slow
async def test_results_take_a_quarter_of_a_small_volume_and_stop_no_sale(volume, start_service):
    service = await start_service(data_dir=volume)
    _, key = await service.agent()

    for _ in range(14):
        assert (await service.execute(returning(6 * MIB), key)).status_code == 200
        await eventually(lambda: stored(service) <= 40 * MIB, 10)


@pytest.mark.slow
async def test_results_make_way_when_something_else_needs_the_disk(volume, start_service):
    service = await start_service(data_dir=volume)
    (_, heavy), (_, small), body = await service.agent(), await service.agent(), unique_program()
    first = await service.execute(body, keyed(small))
    for _ in range(5):
        assert (await service.execute(returning(5 * MIB), heavy)).status_code == 200
    sql(service, text("PRAGMA wal_checkpoint(TRUNCATE)"))

    (volume / "filler").write_bytes(bytes(shutil.disk_usage(volume).free - 56 * MIB))

    await eventually(lambda: shutil.disk_usage(volume).free >= 64 * MIB, 10)
    assert run_of(await service.execute(body, keyed(small))) == run_of(first)
    assert (await persist(lambda: service.execute(unique_program(), small))).status_code == 200


@pytest.mark.slow
async def test_a_disk_that_something_else_fills_loses_no_purchase(volume, start_service, runs):
    service = await start_service(data_dir=volume / "data")
    wallet, late, body = service.wallet(PRICE), service.wallet(), unique_program()
    assert (volume / "data" / RESERVE_FILE).stat().st_blocks * 512 >= 16 * MIB
    runs.may_go.clear()
    call = asyncio.create_task(service.execute(body, wallet.pay()))
    await first_claim(service, wallet.address, lambda claim: claim.state == "paid")

    with capture_logs() as logs:
        fill(volume / "filler")
        assert status_and_code(await service.execute(body, late.pay())) == (503, "storage_full")
        assert "full" in (await service.health(503))["reason"]
    runs.may_go.set()

    assert ((await call).json()["success"], "disk_full" in str(logs)) == (True, True)
    fill(volume / "filler")
    doctor = await service.command("doctor")
    assert "FAIL  database: " in doctor.stdout
    backup = await service.command("backup", volume / "copy.db")
    assert (backup.returncode, "Traceback" in backup.stderr, "full" in backup.stderr) == (
        1,
        False,
        True,
    )
    (volume / "filler").unlink()
    await service.health(200)
    await eventually((volume / "data" / RESERVE_FILE).exists)
    assert (await service.execute(body, late.pay())).status_code == 200
    assert await differences(service) == []
