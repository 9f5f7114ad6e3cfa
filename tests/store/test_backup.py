"""A backup taken while calls are served is a ledger that can be served from."""

import asyncio
import stat
import subprocess

from app.store.db import SQLITE_FILE
from tests.rig.tills import differences, first_claim, lottery


async def test_a_backup_under_load_is_restored_audited_and_served_from(
    open_shop, database_url, tmp_path, request
):
    shop = await open_shop(database_url=database_url)
    wallet, body, (_, key) = shop.wallet(), lottery(), await shop.agent()
    payment, file = wallet.pay(), tmp_path / SQLITE_FILE
    first = await shop.execute(body, payment)
    await first_claim(shop, wallet.address, lambda claim: claim.delivered_at)

    backup = asyncio.create_task(shop.command("backup", file))
    while not backup.done():
        assert (await shop.execute(lottery(), key)).status_code == 200

    assert (await backup).returncode == 0, (await backup).stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    taken = file.read_bytes()
    assert ((await shop.command("backup", file)).returncode, file.read_bytes()) == (1, taken)
    url = database_url and request.getfixturevalue("postgres").new_database()
    if url:
        subprocess.run(["pg_restore", "--no-owner", "--exit-on-error", "-d", url, file], check=True)
    restored = await open_shop(database_url=url, data_dir=tmp_path, pay_to=shop.terms.payee)
    assert await differences(restored) == []
    assert (await restored.execute(body, payment)).content == first.content
    assert (await restored.execute(lottery(), key)).json()["balance"] < 99.98

    await shop.execute(lottery(), wallet.pay())
    [since] = await differences(restored)
    assert f"from {wallet.address}, and bought nothing" in since
