"""Paying from a key's balance."""

import asyncio
from collections import Counter

import pytest

from app.payments.credit.payment import CreditPayment
from app.payments.ledger.claims import Ledger
from app.store.replicas import Replica
from tests.rig.services import eventually
from tests.rig.tills import abandon, balance, claims_of, keyed, lottery, states, verdict
from tests.rig.wallets import PRICE, decoded


@pytest.fixture
def shop(audited_shop):
    return audited_shop


def top_up(shop, headers):
    return shop.http.post("/api/agents/topup", json={"amount": 0.05}, headers=headers)


async def test_a_top_up_is_credited_once_however_often_it_is_sent(shop):
    (_, key), (_, other) = await shop.agent(funds=PRICE), await shop.agent(funds=PRICE)
    payment = shop.wallet().pay(50_000)
    assert (await top_up(shop, payment)).status_code == 401

    replies = await asyncio.gather(*(top_up(shop, key | payment) for _ in range(10)))

    assert [reply.json()["balance"] for reply in replies] == [0.07] * 10
    assert verdict(await top_up(shop, other | payment)) == (409, "payment_reused")
    assert (await top_up(shop, key | shop.wallet().pay(50_000))).json()["balance"] == 0.12


async def test_an_empty_balance_gets_a_402_that_can_be_topped_up_or_paid(shop, runs):
    _, key = await shop.agent(funds=PRICE - 1)

    reply = await shop.execute(lottery(), key)

    assert (verdict(reply), runs.started) == ((402, "insufficient_credit"), 0)
    assert "POST /api/agents/topup" in reply.json()["message"]
    assert decoded(reply.headers["payment-required"])["accepts"][0]["amount"] == str(PRICE)
    assert (await shop.execute(lottery(), key | shop.wallet().pay())).status_code == 200
    assert await balance(shop, key) == 0.019999


async def test_credit_never_goes_negative(shop, runs):
    _, key = await shop.agent(funds=5 * PRICE + 1)

    replies = await asyncio.gather(*(shop.execute(lottery(), key) for _ in range(30)))

    assert Counter(reply.status_code for reply in replies) == {200: 5, 402: 25}
    left = sorted(round(reply.json()["balance"], 2) for reply in replies if reply.is_success)
    assert (left, runs.started) == ([0, 0.02, 0.04, 0.06, 0.08], 5)


async def test_an_idempotency_key_is_one_purchase_and_belongs_to_its_agent(shop, runs):
    (_, key), (_, other), body = await shop.agent(funds=PRICE), await shop.agent(), lottery()

    replies = await asyncio.gather(*(shop.execute(body, keyed(key)) for _ in range(10)))
    replies.append(await shop.execute(body, keyed(key)))

    [output] = {reply.json()["output"] for reply in replies}
    assert runs.started == 1
    assert [reply.json()["balance"] for reply in replies] == [0] * 11
    assert verdict(await shop.execute(lottery(), keyed(key))) == (409, "key_reused")
    assert (await shop.execute(body, keyed(other))).json()["output"] != output


async def test_our_failures_cost_nothing(shop, runs):
    (agent_id, key), body, runs.to_fail = await shop.agent(funds=PRICE), lottery(), 4

    for _ in range(4):
        assert verdict(await shop.execute(body, keyed(key))) == (503, "our_failure")
        assert await balance(shop, key) == 0.02

    assert (await shop.execute(body, keyed(key))).json()["balance"] == 0
    assert states(shop, agent_id) == ["void"] * 4 + ["paid"]


async def test_a_program_that_fails_is_charged(shop):
    _, key = await shop.agent(funds=PRICE)

    result = (await shop.execute(lottery() | {"code": "exit 1"}, key)).json()

    assert (result["success"], result["balance"]) == (False, 0)


async def test_a_dropped_call_is_collected_with_an_empty_balance(shop, runs):
    (agent_id, key), body = await shop.agent(funds=PRICE), lottery()
    await abandon(shop, runs, agent_id, body, key)
    runs.may_go.set()

    assert ((await shop.execute(body, key)).status_code, runs.started) == (200, 1)
    assert (await shop.execute(body, key)).status_code == 402


async def test_credit_that_goes_back_under_waiting_calls_pays_for_them_afresh(shop, runs):
    """As when another replica takes this one for dead."""
    (agent_id, key), body = await shop.agent(funds=PRICE), lottery()
    runs.may_go.clear()
    calls = asyncio.gather(*(shop.execute(body, keyed(key)) for _ in range(2)))
    await eventually(lambda: states(shop, agent_id) == ["paid", "alias"])

    with shop.database() as database:
        ledger = Ledger(database, Replica(database, shop.settings.data_dir), 1)
        held = await ledger.get(claims_of(shop, agent_id)[0].id)
        await ledger.release(held, held.holder, CreditPayment(database, agent_id, 0))
    runs.may_go.set()

    assert [reply.status_code for reply in await calls] == [200, 200]
    assert (states(shop, agent_id).count("paid"), await balance(shop, key)) == (1, 0)
    assert claims_of(shop, agent_id)[0].id == held.id
