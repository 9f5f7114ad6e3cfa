"""`tollbox backup` and `tollbox restore`, and a ledger that is served from afterwards."""

import asyncio
import io
import json
import shutil
import tarfile
import time

import pytest
import zstandard

from app.store.db import SQLITE_FILE
from harness.services import Service, eventually
from tests.support.ledger import balance, claims_of, differences, first_claim, keyed, unique_program
from tests.upgrade.release import RELEASES


@pytest.fixture
def released(tmp_path):
    """The first release's data folder, with its ledger as a server leaves it when it stops."""
    with tarfile.open(RELEASES[0] / "sqlite/data.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(tmp_path / "released")
    data = tmp_path / "released/data"
    for file in data.glob(f"{SQLITE_FILE}*"):
        file.unlink()
    shutil.copy(data.with_name("backup"), data / SQLITE_FILE)
    return data


def state(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*")}


async def test_a_backup_changes_nothing_and_holds_everything(tollbox, released, tmp_path):
    before, started = state(released), time.time()

    done = await tollbox("backup", "copy", data_dir=released)

    assert (done.returncode, state(released)) == (0, before)
    assert done.stderr
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    frame = zstandard.ZstdDecompressor().stream_reader((tmp_path / "copy").read_bytes())
    with tarfile.open(fileobj=io.BytesIO(frame.read())) as archive:
        [disk] = released.glob("workspaces/*")
        for name in ("node", f"workspaces/{disk.name}", "chain/state.json", "chain/payee.key"):
            assert archive.extractfile(name).read() == (released / name).read_bytes()
        assert started < json.load(archive.extractfile("manifest.json"))["takenAt"] < time.time()


async def test_a_backup_never_overwrites(tollbox, released, tmp_path):
    (tmp_path / "copy").write_text("older")

    done = await tollbox("backup", "copy", data_dir=released)

    assert (done.returncode, (tmp_path / "copy").read_text()) == (1, "older")


async def test_a_mistake_makes_no_ledger_and_no_backup(tollbox, database_url, tmp_path):
    done = await tollbox("backup", "copy", data_dir=tmp_path / "dtaa", database_url=database_url)

    assert (done.returncode, "no ledger" in done.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
async def test_a_backup_under_load_is_restored_audited_and_served_from(
    start_service, database_url, tmp_path, request
):
    service = await start_service(database_url=database_url)
    wallet, body, (agent_id, key) = service.wallet(), unique_program(), await service.agent()
    payment, file = keyed(wallet.pay()), tmp_path / "copy"
    first = (await service.execute(body, payment)).json()
    await first_claim(service, wallet.address, lambda claim: claim.delivered_at)
    # The copy may be made before any of the calls beside it is charged, so one comes first.
    before = (await service.execute(unique_program(), key)).json()["balance"]

    backup = asyncio.create_task(service.command("backup", file))
    while not backup.done():
        assert (await service.execute(unique_program(), key)).status_code == 200

    assert (await backup).returncode == 0, (await backup).stderr
    url = database_url and request.getfixturevalue("postgres").new_database()
    place = {"database_url": url, "data_dir": tmp_path / "data"}
    done = await Service(service.chain, service.given | place).command("restore", file)
    assert done.returncode == 0, done.stderr
    restored = await start_service(**place, pay_to=service.terms.payee)
    assert await differences(restored) == []
    assert (await restored.execute(body, payment)).json()["stdout"] == first["stdout"]
    # A call that was running when the copy was made gets its money back.
    await eventually(lambda: not any(claim.holder for claim in claims_of(restored, agent_id)))
    assert await balance(service, key) <= (copied := await balance(restored, key)) <= before
    after = (await restored.execute(unique_program(), key)).json()["balance"]
    assert after == pytest.approx(copied - 0.02)
