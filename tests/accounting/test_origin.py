"""A ledger stays with the chain whose money it records."""

import shutil

import pytest
from sqlalchemy import delete, update

from app.devnet import anvil
from app.settings import SettingsError
from app.store.tables import claims, marks
from harness.services import Service, eventually, in_process, on_chain, sql
from harness.wallets import Wallet
from tests.support.dev import dev
from tests.support.ledger import first_claim, unique_program


@pytest.mark.slow
async def test_faucet_money_can_be_withdrawn_from_dev_and_never_reaches_serve(
    chain, isolation, tmp_path
):
    given = {"port": anvil.free_port(), "data_dir": tmp_path / "data", "pool_mib": 0}
    async with dev(given, tmp_path / "log") as service:
        wallet, body = Wallet(service.terms), {"name": "play", "amount": 5}
        await service.http.post("/dev/faucet", json={"address": wallet.address})
        bought = await service.http.post("/api/agents", json=body, headers=wallet.pay(5_000_000))
        sql(service, update(claims).values(check_at=None))
        key = {"Authorization": f"Bearer {bought.json()['apiKey']}"}
        await service.http.post("/api/agents/me/withdraw", json={"amount": 1}, headers=key)
        await eventually(lambda: service.chain.balance(wallet.address) == 6_000_000)
    real = Service(chain, on_chain(chain, given["data_dir"]))

    async def is_refused():
        done = await real.command("serve")
        return done.returncode == 1 and "TOLLBOX_DATA_DIR" in done.stderr

    assert await is_refused()
    sql(real, delete(marks))  # As an earlier release left it.
    assert await is_refused()
    await eventually(lambda: anvil.url_if_running(given["data_dir"] / "chain") is None)
    shutil.rmtree(given["data_dir"] / "chain")
    assert await is_refused()


@pytest.mark.parametrize("is_marked", [True, False])
async def test_a_real_ledger_is_refused_by_dev_and_on_another_network(
    chain, isolation, tmp_path, is_marked
):
    given = on_chain(chain, tmp_path, pool_mib=0)
    async with in_process(chain, isolation, given) as service:
        await service.execute(unique_program(), (wallet := service.wallet()).pay())
        await first_claim(service, wallet.address, lambda claim: claim.delivered_at)
    if not is_marked:
        sql(service, delete(marks))

    done = await Service(None, {"data_dir": tmp_path}).command("dev")

    assert (done.returncode, (tmp_path / "chain").exists()) == (1, False)
    with pytest.raises(SettingsError, match="base-sepolia"):
        async with in_process(chain, isolation, given | {"network": "base"}):
            pass
