import asyncio
import subprocess

from tests.rig.services import program


async def test_a_backup_taken_while_selling_restores_and_passes_the_audit(
    open_shop, database_url, tmp_path, request
):
    shop, copy = await open_shop(database_url=database_url), tmp_path / "tollbox.db"
    body, payment = program("import secrets; print(secrets.token_hex())"), shop.wallet().pay()
    result = (await shop.execute(body, payment)).json()
    _, key = await shop.agent()

    backup = asyncio.ensure_future(shop.command("backup", copy))
    while not backup.done():
        assert (await shop.execute(program("true", "bash"), key)).status_code == 200
        await asyncio.wait([backup], timeout=0.1)

    assert backup.result().returncode == 0, backup.result().stderr
    assert copy.stat().st_mode & 0o777 == 0o600
    if database_url:
        database_url = request.getfixturevalue("postgres").new_database()
        subprocess.run(["pg_restore", "--no-owner", "--dbname", database_url, copy], check=True)
    restored = await open_shop(
        data_dir=tmp_path, database_url=database_url, pay_to=shop.terms.payee
    )
    assert (await restored.execute(body, payment)).json() == result
    audit = await restored.command("ledger", "audit")
    assert (audit.returncode, audit.stdout) == (0, "The ledger and the chain agree.\n")
    assert "File exists" in (await shop.command("backup", copy)).stderr
