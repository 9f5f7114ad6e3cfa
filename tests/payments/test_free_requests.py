"""What costs its caller nothing cannot cost us without limit."""

import pytest

from app.payments import limits
from app.payments.credit.payment import CreditPayment
from app.server import wiring
from app.settings import SettingsError, read_settings
from tests.rig.services import eventually, program, variables
from tests.rig.tills import verdict
from tests.rig.wallets import PRICE


async def test_unread_replays_of_a_large_result_share_a_budget(open_shop, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 1)
    shop = await open_shop()
    body, header = program("print(chr(0) * 4_000_000)", tier="standard"), shop.wallet().pay()
    first = await shop.execute(body, header)

    async def is_replayed():
        return (await shop.execute(body, header)).content == first.content

    async with shop.http.stream("POST", "/api/execute", json=body, headers=header) as unread:
        assert unread.status_code == 200
        assert verdict(await shop.execute(body, header)) == (503, "busy")
    await eventually(is_replayed)


async def test_fresh_payments_for_one_purchase_cannot_grow_the_ledger_without_end(shop):
    wallet, key = shop.wallet(PRICE), {"Idempotency-Key": "one"}

    replies = [await shop.execute(program("1"), wallet.pay() | key) for _ in range(230)]

    assert {reply.status_code for reply in replies[:200]} == {200}
    assert (429, "too_many_retries") in map(verdict, replies[200:])


async def test_credit_that_came_back_after_the_key_was_read_pays(shop):
    agent_id, _ = await shop.agent(funds=PRICE)
    with shop.database() as database:
        payment = CreditPayment(database, agent_id, balance=0)
        async with payment.reserve(PRICE, None):
            assert payment.balance == PRICE


async def test_a_ledger_of_test_money_is_refused_on_mainnet(open_shop):
    shop = await open_shop()
    await shop.execute(program("1"), shop.wallet().pay())
    with shop.database() as database:
        await wiring.check_network(shop.settings, database)
        with pytest.raises(SettingsError, match="network other than base"):
            await wiring.check_network(read_settings(variables(network="base")), database)
