import asyncio
import subprocess

import pytest

from tests.support.services import program


@pytest.mark.slow
async def test_a_backup_taken_while_selling_restores_and_passes_the_audit(
    start_service, database_url, tmp_path, request
):
    service, copy = await start_service(database_url=database_url), tmp_path / "tollbox.db"
    body, payment = program("import secrets; print(secrets.token_hex())"), service.wallet().pay()
    result = (await service.execute(body, payment)).json()
    _, key = await service.agent()

    backup = asyncio.ensure_future(service.command("backup", copy))
    while not backup.done():
        assert (await service.execute(program("true", "bash"), key)).status_code == 200
        await asyncio.wait([backup], timeout=0.1)

    assert backup.result().returncode == 0, backup.result().stderr
    assert copy.stat().st_mode & 0o777 == 0o600
    if database_url:
        database_url = request.getfixturevalue("postgres").new_database()
        subprocess.run(["pg_restore", "--no-owner", "--dbname", database_url, copy], check=True)
    restored = await start_service(
        data_dir=tmp_path, database_url=database_url, pay_to=service.terms.payee
    )
    assert (await restored.execute(body, payment)).json() == result
    audit = await restored.command("ledger", "audit")
    assert (audit.returncode, audit.stdout) == (0, "The ledger and the chain agree.\n")
    assert "File exists" in (await service.command("backup", copy)).stderr
