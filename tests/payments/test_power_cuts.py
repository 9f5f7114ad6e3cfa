"""Which of a purchase's writes wait for the disk, and what a power cut leaves of the ledger."""

import asyncio
import fcntl
import os
import struct
import sys

import httpx
import pytest
from sqlalchemy import Engine, event

from harness.channels import DEPOSIT, Payer
from harness.services import Service, as_process, eventually, on_chain
from harness.wallets import PRICE
from tests.support.ledger import (
    balance,
    differences,
    first_claim,
    keyed,
    run_of,
    states,
    unique_program,
)
from tests.support.volumes import mounted, run

FULL = 2
EXT4_IOC_SHUTDOWN, EXT4_GOING_FLAGS_NOLOGFLUSH = 0x8004587D, 2
# Noting a delivery syncs the whole log, which would hide a result that was answered unsynced.
WITHOUT_DELIVERY_NOTES = """
import asyncio
from app.cli import main
from app.payments.ledger.claims import Ledger
Ledger.note_ending = lambda *_: asyncio.sleep(0)
main()
"""


@pytest.fixture
def sync_levels():
    """Collects SQLite's lowest `synchronous` for each kind of write, such as "INSERT claims"."""
    levels = {}

    def note(_connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE")):
            kind = " ".join(statement.replace("INTO", "").split()[:2])
            [level] = cursor.connection.execute("PRAGMA synchronous").fetchone()
            levels[kind] = min(level, levels.get(kind, level))

    event.listen(Engine, "before_cursor_execute", note)
    yield levels
    event.remove(Engine, "before_cursor_execute", note)


async def test_only_a_claim_on_credit_does_not_wait_for_the_disk(sync_levels, start_service):
    service = await start_service(metered=True)
    (_, key), payer, found = await service.agent(), await Payer.of(service), {}
    ways = {"credit": key, "exact": service.wallet().pay(), "channel": payer.pay(deposit=DEPOSIT)}

    for way, headers in ways.items():
        sync_levels.clear()
        assert (await service.execute(unique_program(), headers)).status_code == 200
        found[way] = sync_levels.copy()

    unsynced = {way: [each for each in it if it[each] != FULL] for way, it in found.items()}
    assert unsynced == {"credit": ["UPDATE accounts", "INSERT claims"], "exact": [], "channel": []}
    assert {"INSERT claims", "INSERT transactions", "INSERT results"} <= found["exact"].keys()


def cut_power(volume):
    """The file system stops at once, and never writes what it holds only in memory."""
    assert volume.is_mount()
    descriptor = os.open(volume, os.O_RDONLY)
    fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
    os.close(descriptor)


@pytest.mark.root
@pytest.mark.parametrize("is_claim_synced", [False, True])
async def test_a_power_cut_keeps_what_was_answered_and_charges_nothing_else(
    chain, isolation, tmp_path, is_claim_synced
):
    image, after_cut, volume, log = (tmp_path / name for name in ("image", "cut", "data", "log"))
    volume.mkdir()
    run("mkfs.ext4", "-q", image, "512M")
    service = Service(chain, on_chain(chain, volume, pool_mib=32))
    quick, long = unique_program(), unique_program(25) | {"tier": "standard"}
    command = [sys.executable, "-c", WITHOUT_DELIVERY_NOTES]
    serving = as_process(["serve"], service.given, log, command=command)

    with mounted(image, volume), serving as server:
        _, answered = await service.agent(funds=2 * PRICE)
        running_id, running = await service.agent(funds=PRICE)
        first = await service.execute(quick, keyed(answered))
        call = asyncio.create_task(service.execute(long, keyed(running)))
        await first_claim(service, running_id, lambda claim: claim.state == "paid")
        if is_claim_synced:
            await service.agent()  # Any durable write takes the earlier ones to the disk.
        cut_power(volume)
        server.kill()
        with pytest.raises(httpx.TransportError):
            await call
    # Another test's mount namespace may still hold the stopped file system of `image`.
    run("cp", "--sparse=always", image, after_cut)

    with mounted(after_cut, volume), as_process(["serve"], service.given, log):
        assert run_of(await service.execute(quick, keyed(answered))) == run_of(first)
        # The kernel may have happened to write a claim that was not synced.
        allowed = [["void"]] if is_claim_synced else [["void"], []]
        await eventually(lambda: states(service, running_id) in allowed)
        assert [await balance(service, key) for key in (answered, running)] == [0.02, 0.02]
        assert (await service.execute(quick, keyed(running))).json()["balance"] == 0
        assert await differences(service) == []
    await service.http.aclose()
