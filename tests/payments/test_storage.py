"""Stored results: their size, their budget, and the disk that they are on."""

import asyncio
import errno
import shutil
import time

import pytest
from sqlalchemy import func, select, text, update
from structlog.testing import capture_logs

from app.server import application
from app.store.db import SQLITE_FILE, WAL_BYTES, Database
from app.store.results import ResultBudget, Results
from app.store.tables import result_bytes, results
from app.store.volume import RESERVE_FILE
from app.units import MIB
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    first_claim,
    keyed,
    persist,
    sql,
    status_and_code,
    unique_program,
)
from tests.support.services import eventually, program
from tests.support.volumes import mounted
from tests.support.wallets import PRICE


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

    assert (first.json()["success"], first.content) == (True, again.content)
    assert stored(service) - before <= 1.2 * own_bytes


async def test_one_payer_has_half_and_at_the_budget_sales_stop_free(start_service, database_url):
    service = await start_service(database_url=database_url, results_mib=2)
    greedy, other, late = (service.wallet() for _ in range(3))
    payment, body = greedy.pay(), returning(1_100_000)
    first = await service.execute(body, payment)

    assert status_and_code(await service.execute(body, greedy.pay())) == (429, "storage_share_used")
    assert (await service.execute(body, other.pay())).status_code == 200
    assert status_and_code(await service.execute(body, late.pay())) == (503, "storage_full")
    assert "TOLLBOX_RESULTS_MIB" in (await service.health(503))["reason"]
    assert (await service.execute(body, payment)).content == first.content
    assert (service.revenue(), claims_of(service, late.address)) == (2 * PRICE, [])

    expire(service)
    await service.health(200)
    await eventually(lambda: sql(service, select(result_bytes)) == [])
    assert (await persist(lambda: service.execute(unique_program(), late.pay()))).status_code == 200


async def test_a_count_keeps_a_result_that_is_not_yet_committed(tmp_path):
    with Database(None, tmp_path) as database:
        stored = Results(database, 60, ResultBudget())
        with database.engine.connect() as connection, connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            stored.add(connection, "claim", "payer", b"12345", lasting=False)
            await stored.count()
            assert stored.total == 5
            connection.rollback()
        await stored.count()
        assert stored.total == 0


async def test_retries_that_wait_for_one_run_take_no_room_from_others(
    start_service, runs, monkeypatch
):
    service = await start_service()
    usage = shutil.disk_usage(service.settings.data_dir)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=700 * MIB))
    (agent_id, key), body = await service.agent(), unique_program()
    runs.may_go.clear()
    calls = asyncio.gather(*(service.execute(body, keyed(key)) for _ in range(30)))
    await eventually(lambda: len(claims_of(service, agent_id)) == 30)

    other = asyncio.create_task(service.execute(body, service.wallet().pay()))
    await eventually(lambda: runs.started == 2 or other.done())
    runs.may_go.set()

    assert {reply.status_code for reply in [await other, *await calls]} == {200}


async def test_an_operator_may_evict_delivered_results_but_never_owed_ones(start_service, runs):
    service = await start_service(results_mib=2, evict_delivered=True)
    wallet, absent = service.wallet(), service.wallet()
    await abandon(service, runs, absent.address, returning(100_000), absent.pay())
    runs.may_go.set()
    await first_claim(service, absent.address, lambda claim: claim.stored_at)

    for _ in range(3):
        assert (await service.execute(returning(1_100_000), wallet.pay())).status_code == 200
        await eventually(
            lambda: all(claim.pruned_at for claim in claims_of(service, wallet.address))
        )

    assert claims_of(service, absent.address)[0].pruned_at is None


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
async def test_results_stop_sales_before_they_fill_the_disk_and_it_recovers(volume, start_service):
    service = await start_service(data_dir=volume)
    wallet, sold = service.wallet(), 0

    for _ in range(2):  # Emptying the file's log, as the server soon would, makes room once more.
        sql(service, text("PRAGMA wal_checkpoint(TRUNCATE)"))
        while (reply := await service.execute(returning(15 * MIB), wallet.pay())).is_success:
            sold += 1

    assert (status_and_code(reply), service.revenue()) == ((503, "storage_full"), sold * PRICE)
    assert "disk is nearly full" in (await service.health(503))["reason"]
    assert (
        "FAIL  database: the data disk is nearly full" in (await service.command("doctor")).stdout
    )
    expire(service)
    await service.health(200)

    async def sells_again():  # The file's log grows for a moment, while the space is given back.
        return (await service.execute(returning(15 * MIB), wallet.pay())).status_code == 200

    await eventually(sells_again, 30)
    assert service.revenue() == (sold + 1) * PRICE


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
        assert "nearly full" in (await service.health(503))["reason"]
    runs.may_go.set()

    assert ((await call).json()["success"], "disk_full" in str(logs)) == (True, True)
    fill(volume / "filler")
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
