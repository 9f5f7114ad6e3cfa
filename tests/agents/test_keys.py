"""Buying, rotating, recovering and revoking a key."""

import asyncio
import hashlib
import json

import pytest
from sqlalchemy import select

from app.agents.key_orders import Registration
from app.store.tables import metadata
from harness.services import eventually, sql
from harness.wallets import decoded
from tests.support.ledger import (
    first_claim,
    hanging_up,
    keyed,
    repeatable,
    states,
    status_and_code,
    unique_program,
)
from tests.support.schemas import fitting

DIME = 100_000


@pytest.fixture
def service(audited_service):
    return audited_service


def bearer(answer):
    return {"Authorization": f"Bearer {answer['apiKey']}"}


def register(service, headers, **fields):
    return service.http.post("/api/agents", json={"name": "grader"} | fields, headers=headers)


async def me(service, key):
    return await service.http.get("/api/agents/me", headers=key)


@pytest.mark.parametrize(
    ("fields", "units"), [({}, DIME), ({"amount": 0.29}, 290_000), ({"amount": "1.5"}, 1_500_000)]
)
async def test_a_key_holds_what_was_paid_for_it(service, fields, units):
    wallet = service.wallet(units)
    quote = await register(service, {}, **fields)
    assert decoded(quote.headers["payment-required"])["accepts"][0]["amount"] == str(units)
    assert (await register(service, wallet.pay(units - 1), **fields)).status_code == 402

    bought = (await register(service, wallet.pay(units), **fields)).json()

    fitting("agent", bought)
    assert (bought["balance"], service.chain.balance(wallet.address)) == (units / 10**6, 0)
    assert (await me(service, bearer(bought))).json() | {"apiKey": bought["apiKey"]} == bought


@pytest.mark.parametrize("amount", [0, -1, 0.001, 1001, 0.1234567, "NaN", "1e999", "-1", "", True])
async def test_an_impossible_amount_is_refused_before_any_quote(service, amount):
    _, key = await service.agent()

    for reply in (
        await register(service, {}, amount=amount),
        await service.http.post("/api/agents/topup", json={"amount": amount}, headers=key),
    ):
        assert (reply.status_code, "amount" in reply.json()["message"]) == (400, True)


async def test_credit_buys_no_credit(service):
    _, key = await service.agent()

    assert (await register(service, key)).status_code == 402
    assert (await service.http.post("/api/agents/topup", headers=key)).status_code == 402


async def test_only_a_hash_of_the_key_is_stored(service):
    key = (await register(service, service.wallet().pay(DIME))).json()["apiKey"]

    everything = repr([sql(service, select(table)) for table in metadata.tables.values()])

    assert key[3:] not in everything
    assert hashlib.sha256(key.encode()).hexdigest() in everything


async def test_rotation_ends_the_old_key_and_keeps_the_balance(service):
    agent_id, old = await service.agent(funds=DIME)

    rotated = (await service.http.post("/api/agents/rotate", headers=old)).json()

    assert status_and_code(await me(service, old)) == (401, "invalid_key")
    assert status_and_code(await service.execute(unique_program(), old)) == (401, "invalid_key")
    found = (await me(service, bearer(rotated))).json()
    assert (found["agentId"], found["balance"]) == (agent_id, 0.1)


@pytest.fixture
async def slow_registration(monkeypatch):
    may_go, real = asyncio.Event(), Registration.work

    async def work(order, claim):
        await may_go.wait()
        return await real(order, claim)

    monkeypatch.setattr(Registration, "work", work)
    yield may_go
    may_go.set()


async def lose_the_answer(service, wallet, payment):
    async with hanging_up(service, {"name": "grader"}, payment, "/api/agents"):
        await first_claim(service, wallet.address, lambda claim: claim.state == "paid")
    await first_claim(service, wallet.address, lambda claim: claim.attended_by is None)


async def test_a_lost_key_is_recovered_by_its_payer_and_not_by_a_copier(service, slow_registration):
    wallet = service.wallet(DIME + 1)
    payment, spent_elsewhere = wallet.pay(DIME), wallet.authorize(0)
    await lose_the_answer(service, wallet, payment)
    slow_registration.set()
    service.chain.send(spent_elsewhere.calldata())

    assert status_and_code(await register(service, payment)) == (409, "key_required")
    assert (await register(service, wallet.header(spent_elsewhere))).status_code == 402
    forged = service.wallet(0).pay(DIME, payer=wallet.address.lower())
    assert (await register(service, forged)).status_code == 402

    fresh = repeatable(wallet.pay(DIME))
    recovered = (await register(service, fresh)).json()
    assert status_and_code(await register(service, fresh)) == (409, "fresh_payment_required")
    assert (await me(service, bearer(recovered))).json()["balance"] == 0.1
    assert service.chain.balance(wallet.address) == 1


async def test_a_caller_who_has_gone_does_not_rotate_the_key_of_the_one_who_stayed(
    service, slow_registration, monkeypatch
):
    revealed, real = [], Registration.reveal

    async def reveal(order, body):
        revealed.append(body)
        return await real(order, body)

    monkeypatch.setattr(Registration, "reveal", reveal)
    wallet = service.wallet(DIME)
    await lose_the_answer(service, wallet, wallet.pay(DIME))
    retry = asyncio.create_task(register(service, wallet.pay(DIME)))
    await eventually(lambda: states(service, wallet.address) == ["paid", "alias"])

    slow_registration.set()

    assert (await me(service, bearer((await retry).json()))).status_code == 200
    assert len(revealed) == 1


async def test_an_idempotency_key_recovers_a_delivered_key_and_rotates_it(service):
    wallet = service.wallet(DIME)
    first = (await register(service, keyed(wallet.pay(DIME)))).json()

    second = (await register(service, keyed(wallet.pay(DIME)))).json()

    assert second["agentId"] == first["agentId"]
    assert [(await me(service, bearer(each))).status_code for each in (first, second)] == [401, 200]


async def test_the_operator_issues_credits_lists_and_revokes(service):
    issued = json.loads(
        (await service.command("agents", "issue", "guest", "--amount", 0.02)).stdout
    )
    key, agent_id = bearer(issued), issued["agentId"]
    assert (await service.execute(unique_program(), key)).json()["balance"] == 0

    await service.command("agents", "credit", agent_id, "0.5")
    assert (await me(service, key)).json()["balance"] == 0.5

    await service.command("agents", "revoke", agent_id)
    assert (await service.execute(unique_program(), key)).status_code == 401
    listed = [line.split() for line in (await service.command("agents")).stdout.splitlines()]
    assert [agent_id, "$0.50", "revoked", "guest"] in listed


async def test_a_revoked_key_cannot_be_recovered(service):
    wallet = service.wallet(DIME)
    bought = (await register(service, keyed(wallet.pay(DIME)))).json()
    await service.command("agents", "revoke", bought["agentId"])

    assert (await register(service, keyed(wallet.pay(DIME)))).status_code == 401


async def test_a_rotation_whose_answer_was_lost_is_repeated_by_its_idempotency_key(service):
    _, old = await service.agent()

    async def rotate(key, name):
        headers = key | {"Idempotency-Key": name}
        return await service.http.post("/api/agents/rotate", headers=headers)

    lost, guess, again = [await rotate(old, name) for name in ("mine", "a guess", "mine")]

    assert [each.status_code for each in (lost, guess, again)] == [200, 401, 200]
    assert (await me(service, bearer(lost.json()))).status_code == 401
    assert (await rotate(bearer(again.json()), "next")).status_code == 200
    assert (await rotate(old, "mine")).status_code == 401
