"""A backup taken while calls are served is a ledger that can be served from."""

import asyncio
import itertools
import os
import stat
import subprocess

import pytest

from app.store.backup import back_up_disks
from app.store.db import SQLITE_FILE
from app.store.locks import StoreError
from tests.support.ledger import balance, claims_of, differences, first_claim, unique_program
from tests.support.services import eventually


@pytest.mark.slow
async def test_a_backup_under_load_is_restored_audited_and_served_from(
    start_service, database_url, tmp_path, request
):
    service = await start_service(database_url=database_url)
    wallet, body, (agent_id, key) = service.wallet(), unique_program(), await service.agent()
    payment, file = wallet.pay(), tmp_path / SQLITE_FILE
    first = await service.execute(body, payment)
    await first_claim(service, wallet.address, lambda claim: claim.delivered_at)
    # The copy may be made before any of the calls beside it is charged, so one comes first.
    before = (await service.execute(unique_program(), key)).json()["balance"]

    backup = asyncio.create_task(service.command("backup", file))
    while not backup.done():
        assert (await service.execute(unique_program(), key)).status_code == 200

    assert (await backup).returncode == 0, (await backup).stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    taken = file.read_bytes()
    assert ((await service.command("backup", file)).returncode, file.read_bytes()) == (1, taken)
    url = database_url and request.getfixturevalue("postgres").new_database()
    if url:
        subprocess.run(["pg_restore", "--no-owner", "--exit-on-error", "-d", url, file], check=True)
    restored = await start_service(database_url=url, data_dir=tmp_path, pay_to=service.terms.payee)
    assert await differences(restored) == []
    assert (await restored.execute(body, payment)).content == first.content
    # A call that was running when the copy was made gets its money back.
    await eventually(lambda: not any(claim.holder for claim in claims_of(restored, agent_id)))
    assert await balance(service, key) <= (copied := await balance(restored, key)) <= before
    after = (await restored.execute(unique_program(), key)).json()["balance"]
    assert after == pytest.approx(copied - 0.02)

    await service.execute(unique_program(), wallet.pay())
    [since] = await differences(restored)
    assert f"from {wallet.address}, and bought nothing" in since


def test_a_disk_that_keeps_changing_is_named_and_left_out(tmp_path, monkeypatch):
    (disks := tmp_path / "workspaces").mkdir()
    for name in ("ws_busy", "ws_still", "ws_unused.new"):
        (disks / name).write_text(name)
    run, times = subprocess.run, itertools.count()

    def while_writing(*arguments, **options):
        os.utime(disks / "ws_busy", (0, next(times)))
        return run(*arguments, **options)

    monkeypatch.setattr(subprocess, "run", while_writing)

    with pytest.raises(StoreError, match="ws_busy: it kept changing"):
        back_up_disks(tmp_path, tmp_path / "copy")
    assert [disk.read_text() for disk in tmp_path.glob("copy/workspaces/*")] == ["ws_still"]
