"""Workspaces' disks on a small, real volume that fills up."""

import asyncio
import hashlib
import os
import shutil
from contextlib import suppress

import pytest

from app.sandbox.tiers import TIERS
from app.units import MIB
from app.workspaces.disk_space import KEPT_FREE
from harness.services import eventually, in_process, on_chain, program
from tests.support.messages import names
from tests.support.volumes import mounted, run
from tests.workspaces.clients import PRICE, buy, order

pytestmark = pytest.mark.root

DISK = TIERS["basic"].disk_image
EARLIER = os.urandom(3 * MIB)
WRITE_20_MIB = "head -c 20M /dev/urandom | tee new | sha256sum && sync"


@pytest.fixture
def volume(tmp_path):
    """The folder of the disks, with room for two beside what is kept free."""
    image, folder = tmp_path / "volume", tmp_path / "data/workspaces"
    folder.mkdir(parents=True)
    run("mkfs.ext4", "-q", "-m", "0", "-J", "size=4", "-N", "64", image, "1400M")
    try:
        with mounted(image, folder):
            (folder / "lost+found").rmdir()
            fill(folder, leave=KEPT_FREE + 2 * DISK + 8 * MIB)
            yield folder
    finally:
        image.unlink()


@pytest.fixture
async def service(chain, each_backend, volume):
    async with in_process(chain, each_backend, on_chain(chain, volume.parent, pool_mib=0)) as one:
        yield one


def fill(volume, leave=0):
    (volume / "filler.bin").unlink(missing_ok=True)
    with (volume / "filler.bin").open("wb") as file, suppress(OSError):
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(volume).free - leave or 1)
        if not leave:
            os.posix_fallocate(file.fileno(), 0, 2 * KEPT_FREE)


def allocated(volume):
    return [disk.stat().st_blocks * 512 // MIB * MIB for disk in volume.glob("ws_*")]


async def stop(workspace, volume):
    (await workspace.ask("POST", "/restart")).raise_for_status()
    [disk] = volume.glob("ws_*")
    await eventually(lambda: not run("losetup", "--associated", disk))
    return disk


async def check_writes_last_on_a_full_volume(workspace, volume):
    fill(volume)
    assert shutil.disk_usage(volume).free < MIB
    written = await workspace.run(WRITE_20_MIB, timeoutSecs=60)
    await stop(workspace, volume)

    assert hashlib.sha256((await workspace.get("/fs/new")).content).hexdigest() == written[:64]
    assert (await workspace.get("/fs/earlier")).content == EARLIER
    assert allocated(volume) == [DISK]


async def test_a_disk_is_allocated_when_bought_and_keeps_its_files_on_a_full_volume(
    service, volume
):
    workspace = await buy(service)
    assert allocated(volume) == [DISK]

    fill(volume)
    await workspace.put("earlier", EARLIER)
    await workspace.run(f"{WRITE_20_MIB} && rm new && sync", timeoutSecs=60)
    await stop(workspace, volume)

    await check_writes_last_on_a_full_volume(workspace, volume)


async def test_a_sparse_disk_is_allocated_when_opened_and_waits_if_there_is_no_room(
    service, volume
):
    workspace = await buy(service)
    await workspace.put("earlier", EARLIER)
    disk = await stop(workspace, volume)
    run("cp", "--sparse=always", disk, volume / "sparse")
    (volume / "sparse").rename(disk)
    assert allocated(volume) < [DISK // 2]

    fill(volume)
    refused = await workspace.get("/fs/earlier")
    assert refused.status_code == 503
    assert names(refused.json()["message"], "volume 0 MiB")

    fill(volume, leave=4 * DISK)
    await workspace.run("true")
    await check_writes_last_on_a_full_volume(workspace, volume)


async def test_without_room_the_refusal_is_free_and_the_ledger_keeps_its_share(service, volume):
    first, _ = await buy(service), await buy(service)

    refused = await order(service, service.wallet().pay(PRICE))

    assert (refused.status_code, service.revenue()) == (503, 2 * PRICE)
    assert names(refused.json()["message"], "volume MiB")
    assert allocated(volume) == [DISK, DISK]
    assert shutil.disk_usage(volume).free >= KEPT_FREE
    await first.remove()
    assert (await order(service, service.wallet().pay(PRICE))).status_code == 200


@pytest.mark.slow
async def test_disks_get_half_of_the_volume_and_one_buyer_half_of_that(start_service, tmp_path):
    image, folder = tmp_path / "volume", tmp_path / "data/workspaces"
    folder.mkdir(parents=True)
    run("mkfs.ext4", "-q", "-m", "0", "-J", "size=4", "-N", "64", image, "3G")
    with mounted(image, folder):
        image.unlink()
        service = await start_service(data_dir=folder.parent, slots=16, pool_mib=0)
        greedy, *others = (service.wallet() for _ in range(3))

        async def answer(wallet):
            return (await order(service, wallet.pay(PRICE), "premium")).status_code

        async def sold_out():
            report = await service.health(200)
            return "sold out" in report["features"]["workspaces"]

        assert not await sold_out()
        assert [await answer(greedy), await answer(greedy)] == [200, 409]
        assert sorted(await asyncio.gather(*map(answer, others))) == [200, 503]
        assert service.revenue() == 2 * PRICE
        await eventually(sold_out)
        assert (await service.execute(program("print(1)"), greedy.pay())).status_code == 200


async def test_a_disk_that_was_not_sold_is_erased(service, volume, monkeypatch):
    (volume / "ws_left_by_a_crash.new").write_bytes(b"x")

    async def fail(*_):
        raise RuntimeError("a failure of ours")

    monkeypatch.setattr("app.workspaces.workspace_orders.NewWorkspace._work", fail)

    assert (await order(service, service.wallet().pay(PRICE))).status_code == 503
    assert allocated(volume) == []


@pytest.mark.parametrize("command", ["sync", "sync -f .", "sync a/file a ."])
async def test_after_sync_a_power_cut_would_lose_nothing(service, volume, tmp_path, command):
    workspace = await buy(service)
    await workspace.put("a/file", b"old text")
    await workspace.run(f"mkfifo pipe; ln -s nowhere link; printf new 1<>a/file; {command}")

    [disk] = volume.glob("ws_*")
    copy = shutil.copy(disk, tmp_path / "copy")
    run("e2fsck", "-y", "-E", "journal_only", copy)

    assert run("debugfs", "-R", "cat a/file", copy) == b"new text"


async def test_a_workspace_cannot_flush_the_hosts_file_systems(service):
    workspace = await buy(service)

    answer = (await workspace.exec("/bin/sync --file-system /usr/bin")).json()

    assert (answer["exitCode"], "error syncing" in answer["stderr"]) == (1, True)
