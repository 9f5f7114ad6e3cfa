"""A restored ledger learns from the chain what money has moved since its backup."""

import pytest
from eth_account import Account
from sqlalchemy import update

from app.accounting.refunds import Refunds
from app.chain.rpc import ChainError
from app.devnet.anvil import free_port
from app.payments.credit import withdrawals
from app.payments.ledger import claims as ledger
from app.server import application
from app.store.tables import claims
from harness.channels import DEPOSIT, Payer
from harness.services import Service, eventually, in_process, on_chain, sql
from harness.wallets import PRICE
from tests.support.ledger import (
    balance,
    claims_of,
    differences,
    first_claim,
    states,
    unique_program,
)
from tests.support.tokens import send

DOLLAR = 1_000_000


@pytest.fixture(autouse=True)
def promptly(monkeypatch):
    monkeypatch.setattr(ledger, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr(application, "_REFUND_SECONDS", 0.1)


@pytest.fixture
def given(chain, tmp_path):
    chain.mint((refunds := Account.create()).address, 10 * DOLLAR)
    return on_chain(chain, tmp_path / "old", refund_key=refunds.key.hex(), pool_mib=0)


async def buy_key(service, wallet):
    body = {"name": "a", "amount": 1}
    bought = await service.http.post("/api/agents", json=body, headers=wallet.pay(DOLLAR))
    sql(service, update(claims).values(check_at=None))
    return {"Authorization": f"Bearer {bought.json()['apiKey']}"}


async def withdraw(service, key):
    return await service.http.post("/api/agents/me/withdraw", json={}, headers=key)


async def back_up(service):
    file = service.settings.data_dir.with_name("backup")
    assert (await service.command("backup", file)).returncode == 0


async def restore(chain, given, **changes):
    """Returns the restored server's settings, and what the command printed."""
    new = given | {"data_dir": given["data_dir"].with_name("new")}
    done = await Service(chain, new | changes).command(
        "restore", new["data_dir"].with_name("backup")
    )
    assert done.returncode == 0, done.stderr
    return new | {"database_url": changes.get("database_url")}, done.stdout + done.stderr


async def test_a_withdrawal_since_the_backup_is_not_paid_again(
    chain, isolation, given, database_url
):
    async with in_process(chain, isolation, given) as service:
        wallet = service.wallet(2 * DOLLAR)
        keys = [await buy_key(service, wallet) for _ in range(2)]
        await back_up(service)
        await withdraw(service, keys[1])
        await eventually(lambda: "refunded" in states(service, wallet.address))

    new, said = await restore(chain, given, database_url=database_url)

    assert wallet.address in said
    async with in_process(chain, isolation, new) as service:
        assert [await balance(service, key) for key in keys] == [1, 0]
        assert (await withdraw(service, keys[1])).status_code == 409
        assert (chain.balance(wallet.address), await differences(service)) == (DOLLAR, [])


async def test_nor_is_one_that_an_earlier_release_made(chain, isolation, given, monkeypatch):
    async with in_process(chain, isolation, given) as service:
        key = await buy_key(service, wallet := service.wallet(DOLLAR))
        await back_up(service)
        monkeypatch.setattr(withdrawals, "next_ids", lambda *_: iter(["0123456789abcdef" * 2]))
        await withdraw(service, key)
        await eventually(lambda: "refunded" in states(service, wallet.address))

    new, _ = await restore(chain, given)

    async with in_process(chain, isolation, new) as service:
        assert (await balance(service, key), await differences(service)) == (0, [])


async def test_payments_refunds_and_channels_since_the_backup_are_found(chain, isolation, given):
    given |= {"refund_key": None, "metered": True, "claim_minutes": 0.001}
    async with in_process(chain, isolation, given) as service:
        refunded, later, channel = service.wallet(), service.wallet(), await Payer.of(service)
        run = (await service.execute(unique_program(), refunded.pay())).json()
        await first_claim(service, refunded.address, lambda claim: claim.delivered_at)
        await service.command("ledger", "refund", run["executionId"])
        await channel.run(unique_program(), deposit=DEPOSIT)
        await back_up(service)
        by_hand = send(chain, service.terms.payee, refunded.address, PRICE)
        await service.execute(unique_program(), later.pay())
        await channel.run(unique_program())
        await eventually(lambda: channel.on_chain()[1] == channel.charged)

    new, _ = await restore(chain, given)

    service = Service(chain, new)
    assert claims_of(service, refunded.address)[0].refund_tx == by_hand
    assert states(service, later.address) == ["unexplained"]
    assert sum(each.amount for each in claims_of(service, channel.address)) == channel.charged


async def test_no_server_starts_until_it_has_reconciled(chain, isolation, given):
    async with in_process(chain, isolation, given) as service:
        key = await buy_key(service, wallet := service.wallet(DOLLAR))
        await back_up(service)
        await withdraw(service, key)
        await eventually(lambda: "refunded" in states(service, wallet.address))
    no_node = {"rpc_url": f"http://127.0.0.1:{free_port()}"}

    new, _ = await restore(chain, given, **no_node)

    with pytest.raises(ChainError):
        async with in_process(chain, isolation, new | no_node):
            pass
    async with in_process(chain, isolation, new) as service:
        assert await balance(service, key) == 0


async def test_a_withdrawal_that_was_due_at_the_backup_gives_no_credit_back(
    chain, isolation, given, monkeypatch
):
    async def wait(*_):
        pass

    async with in_process(chain, isolation, given) as service:
        key = await buy_key(service, wallet := service.wallet(DOLLAR))
        with monkeypatch.context() as patch:
            patch.setattr(Refunds, "_send", wait)
            await withdraw(service, key)
            await back_up(service)
        await eventually(lambda: "refunded" in states(service, wallet.address))

    new, _ = await restore(chain, given | {"refund_key": None})

    async with in_process(chain, isolation, new) as service:
        assert (await balance(service, key), await differences(service)) == (0, [])
        assert states(service, wallet.address) == ["paid", "refunded"]


async def test_credit_that_was_bought_and_partly_withdrawn_since_is_owed_in_part(
    chain, isolation, given
):
    async with in_process(chain, isolation, given) as service:
        key = await buy_key(service, first := service.wallet(DOLLAR))
        await back_up(service)
        later = service.wallet(2 * DOLLAR)
        paying = key | later.pay(2 * DOLLAR)
        await service.http.post("/api/agents/topup", json={"amount": 2}, headers=paying)
        sql(service, update(claims).values(check_at=None))
        await service.http.post("/api/agents/me/withdraw", json={"amount": 1.5}, headers=key)
        await eventually(lambda: "refunded" in states(service, later.address))

    new, _ = await restore(chain, given)

    async with in_process(chain, isolation, new) as service:
        [owed] = [it for it in claims_of(service, later.address) if it.state == "unexplained"]
        await service.command("ledger", "refund", owed.id)
        await withdraw(service, key)
        for wallet, paid in ((first, DOLLAR), (later, 2 * DOLLAR)):
            await eventually(lambda w=wallet: "refund_due" not in states(service, w.address))
            assert chain.balance(wallet.address) == paid
        assert await differences(service) == []
