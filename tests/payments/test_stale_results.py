"""A repeated result says so, and one that went stale uncollected is run again, uncharged."""

import asyncio
import time
from datetime import datetime

import pytest
from sqlalchemy import update

from app.store.tables import claims
from harness.channels import DEPOSIT, Payer
from harness.services import eventually, sql
from harness.wallets import PRICE
from tests.support.ledger import (
    age,
    balance,
    claims_of,
    differences,
    first_claim,
    hanging_up,
    keyed,
    run_of,
    unique_program,
)

HOUR = 3600


@pytest.fixture(scope="module")
async def service(start_shared_service, shared_database_url):
    started = await start_shared_service(database_url=shared_database_url, metered=True, slots=8)
    yield started
    assert await differences(started) == []


async def give_up_on(service, runs, payer, body, headers):
    """Hangs up during the run. Returns the claim once its result is stored."""
    runs.may_go.clear()
    before = runs.started
    async with hanging_up(service, body, headers):
        await eventually(lambda: runs.started > before)
    await first_claim(service, payer, lambda claim: claim.attended_by is None)
    runs.may_go.set()
    return await first_claim(service, payer, lambda claim: claim.stored_at and not claim.holder)


async def test_a_repeated_result_says_so_and_when_it_ran(service):
    wallet, body, before = service.wallet(), unique_program(), time.time()
    first = await service.execute(body, keyed(wallet.pay()))
    after = time.time()

    again = await service.execute(body, keyed(wallet.pay()))

    assert ("repeated" in first.json(), again.json()["repeated"]) == (False, True)
    assert before - 0.001 <= datetime.fromisoformat(again.json()["ranAt"]).timestamp() <= after


@pytest.mark.parametrize("way", ["exact", "credit", "channel"])
async def test_hours_later_a_call_with_no_key_runs_again_and_pays_once(service, runs, way):
    body = unique_program() | ({"metered": True} if way == "credit" else {})
    wallet = service.wallet()
    (agent_id, key), channel = await service.agent(funds=PRICE), await Payer.of(service)
    payer, pay = {
        "exact": (wallet.address, wallet.pay),
        "credit": (agent_id, lambda: key),
        "channel": (channel.address, lambda: channel.pay(deposit=DEPOSIT)),
    }[way]
    claim = await give_up_on(service, runs, payer, body, pay())
    channel.charged = claim.amount
    age(service, payer, 3 * HOUR)

    result = (await service.execute(body, pay())).json()

    assert (runs.started, "repeated" in result) == (2, False)
    assert round(result["charged"] * 10**6) == claim.amount
    assert [each.amount for each in claims_of(service, payer)] == [claim.amount, 0]


async def test_hours_later_its_key_still_gets_the_first_run(service, runs):
    wallet, body = service.wallet(), unique_program()
    await give_up_on(service, runs, wallet.address, body, keyed(wallet.pay()))
    age(service, wallet.address, 3 * HOUR)

    result = (await service.execute(body, keyed(wallet.pay()))).json()

    assert (runs.started, result["repeated"]) == (1, True)


async def test_hanging_up_buys_no_endless_runs(service, runs):
    (agent_id, key), body = await service.agent(funds=2 * PRICE), unique_program()
    for _ in range(4):
        await give_up_on(service, runs, agent_id, body, key)
        age(service, agent_id, HOUR)
    assert await balance(service, key) == 0.02

    assert (await service.execute(body, key)).json()["balance"] == 0


async def test_a_failure_in_the_second_run_takes_nothing_back_and_leaves_it_owed(service, runs):
    channel, body = await Payer.of(service), unique_program()
    claim = await give_up_on(service, runs, channel.address, body, channel.pay(deposit=DEPOSIT))
    channel.charged, runs.to_fail = claim.amount, 3
    age(service, channel.address, HOUR)

    statuses = [(await service.execute(body, channel.pay())).status_code for _ in range(4)]

    assert (statuses, runs.started) == ([503, 503, 503, 200], 5)


async def test_an_old_top_up_does_not_answer_a_new_one(service):
    (_, key), wallet = await service.agent(funds=0), service.wallet()
    async with hanging_up(service, {}, key | wallet.pay(100_000), "/api/agents/topup"):
        await first_claim(service, wallet.address, lambda claim: claim.state)
    await first_claim(service, wallet.address, lambda claim: claim.stored_at)
    age(service, wallet.address, HOUR)

    reply = await service.http.post("/api/agents/topup", json={}, headers=key | wallet.pay(100_000))

    assert reply.json()["balance"] == 0.2


async def test_a_pruned_result_that_was_never_collected_stays_owed(start_service, runs):
    service = await start_service(result_hours=0.0002)
    wallet, body = service.wallet(), unique_program()
    await give_up_on(service, runs, wallet.address, body, keyed(wallet.pay()))
    claim = await first_claim(service, wallet.address, lambda claim: claim.pruned_at)
    assert f"owed: {claim.id}" in (await service.command("ledger")).stdout

    result = run_of(await service.execute(body, keyed(wallet.pay())))

    assert (result["executionId"], service.revenue()) == (f"exec_{claim.id}", PRICE)


async def test_free_retries_leave_only_a_few_rows(service):
    (agent_id, key), body = await service.agent(), unique_program()

    results = [run_of(await service.execute(body, keyed(key))) for _ in range(30)]

    assert (results[-1], len(claims_of(service, agent_id))) == (results[0], 9)


async def test_an_attempt_that_has_lost_its_claim_stores_nothing(service, runs):
    wallet = service.wallet()
    runs.may_go.clear()
    call = asyncio.create_task(service.execute(unique_program(), wallet.pay()))
    claim = await first_claim(service, wallet.address, lambda claim: claim.state == "paid")

    sql(service, update(claims).where(claims.c.id == claim.id).values(holder="1/1"))
    runs.may_go.set()

    assert ((await call).status_code, runs.started) == (200, 2)
