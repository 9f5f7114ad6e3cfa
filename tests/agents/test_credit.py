"""Paying from a key's balance."""

import asyncio
from collections import Counter

import pytest

from app.agents.key_orders import TopUp
from app.agents.registry import Agents
from harness.services import eventually
from harness.wallets import PRICE, decoded
from tests.support.ledger import (
    abandon,
    balance,
    claims_of,
    keyed,
    ledger_of,
    repeatable,
    states,
    status_and_code,
    unique_program,
)


@pytest.fixture
def service(audited_service):
    return audited_service


def top_up(service, headers):
    return service.http.post("/api/agents/topup", json={"amount": 0.05}, headers=headers)


async def test_a_top_up_is_credited_once_however_often_it_is_sent(service):
    (_, key), (_, other) = await service.agent(funds=PRICE), await service.agent(funds=PRICE)
    payment = repeatable(service.wallet().pay(50_000))
    assert (await top_up(service, payment)).status_code == 401

    replies = await asyncio.gather(*(top_up(service, key | payment) for _ in range(10)))

    assert [reply.json()["balance"] for reply in replies] == [0.07] * 10
    assert status_and_code(await top_up(service, other | payment)) == (409, "payment_reused")
    assert (await top_up(service, key | service.wallet().pay(50_000))).json()["balance"] == 0.12


async def test_a_top_up_for_an_agent_that_is_revoked_meanwhile_is_due_a_refund(
    service, monkeypatch
):
    (agent_id, key), wallet, real = await service.agent(), service.wallet(), TopUp.work

    async def revoked_first(order, claim):
        with service.database() as database:
            await Agents(database).revoke(agent_id)
        return await real(order, claim)

    monkeypatch.setattr(TopUp, "work", revoked_first)

    assert status_and_code(await top_up(service, key | wallet.pay(50_000))) == (500, "refund_due")
    assert states(service, wallet.address) == ["refund_due"]


async def test_an_empty_balance_gets_a_402_that_can_be_topped_up_or_paid(service, runs):
    _, key = await service.agent(funds=PRICE - 1)

    reply = await service.execute(unique_program(), key)

    assert (status_and_code(reply), runs.started) == ((402, "insufficient_credit"), 0)
    assert "POST /api/agents/topup" in reply.json()["message"]
    assert decoded(reply.headers["payment-required"])["accepts"][0]["amount"] == str(PRICE)
    assert (
        await service.execute(unique_program(), key | service.wallet().pay())
    ).status_code == 200
    assert await balance(service, key) == 0.019999


async def test_credit_never_goes_negative(service, runs):
    _, key = await service.agent(funds=5 * PRICE + 1)

    replies = await asyncio.gather(*(service.execute(unique_program(), key) for _ in range(30)))

    assert Counter(reply.status_code for reply in replies) == {200: 5, 402: 25}
    left = sorted(round(reply.json()["balance"], 2) for reply in replies if reply.is_success)
    assert (left, runs.started) == ([0, 0.02, 0.04, 0.06, 0.08], 5)


async def test_an_idempotency_key_is_one_purchase_and_belongs_to_its_agent(service, runs):
    (_, key), (_, other), body = (
        await service.agent(funds=PRICE),
        await service.agent(),
        unique_program(),
    )

    replies = await asyncio.gather(*(service.execute(body, keyed(key)) for _ in range(10)))
    replies.append(await service.execute(body, keyed(key)))

    [output] = {reply.json()["output"] for reply in replies}
    assert runs.started == 1
    assert [reply.json()["balance"] for reply in replies] == [0] * 11
    assert status_and_code(await service.execute(unique_program(), keyed(key))) == (
        409,
        "key_reused",
    )
    assert (await service.execute(body, keyed(other))).json()["output"] != output


async def test_our_failures_cost_nothing(service, runs):
    (agent_id, key), body, runs.to_fail = await service.agent(funds=PRICE), unique_program(), 4

    for _ in range(4):
        assert status_and_code(await service.execute(body, keyed(key))) == (503, "our_failure")
        assert await balance(service, key) == 0.02

    assert (await service.execute(body, keyed(key))).json()["balance"] == 0
    assert states(service, agent_id) == ["void"] * 4 + ["paid"]


async def test_a_program_that_fails_is_charged(service):
    _, key = await service.agent(funds=PRICE)

    result = (await service.execute(unique_program() | {"code": "exit 1"}, key)).json()

    assert (result["success"], result["balance"]) == (False, 0)


async def test_a_dropped_call_is_collected_with_an_empty_balance(service, runs):
    (agent_id, key), body = await service.agent(funds=PRICE), unique_program()
    await abandon(service, runs, agent_id, body, key)
    runs.may_go.set()

    assert ((await service.execute(body, key)).status_code, runs.started) == (200, 1)
    assert (await service.execute(body, key)).status_code == 402


async def test_credit_that_goes_back_under_waiting_calls_pays_for_them_afresh(service, runs):
    """As when another replica takes this one for dead."""
    (agent_id, key), body = await service.agent(funds=PRICE), unique_program()
    runs.may_go.clear()
    calls = asyncio.gather(*(service.execute(body, keyed(key)) for _ in range(2)))
    await eventually(lambda: states(service, agent_id) == ["paid", "alias"])

    with service.database() as database:
        ledger = ledger_of(service, database)
        held = await ledger.get(claims_of(service, agent_id)[0].id)
        await ledger.release(held, held.holder)
    runs.may_go.set()

    assert [reply.status_code for reply in await calls] == [200, 200]
    assert (states(service, agent_id).count("paid"), await balance(service, key)) == (1, 0)
    assert claims_of(service, agent_id)[0].id == held.id
