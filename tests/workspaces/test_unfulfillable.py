"""A workspace that is removed between a payment and its fulfilment."""

import asyncio

import pytest
from sqlalchemy import delete

from app.store.tables import workspaces
from app.workspaces.workspace_orders import MoreTime, NewWorkspace
from harness.nodes import resume_mining, stop_mining
from harness.services import sql
from harness.wallets import decoded
from tests.support.ledger import (
    balance,
    claims_of,
    differences,
    first_claim,
    hanging_up,
    keyed,
    repeatable,
    states,
    status_and_code,
)
from tests.workspaces.clients import CONFIRMED

PRICE = 50_000


@pytest.fixture(scope="module")
async def service(start_shared_service, own_chain):
    return await start_shared_service(own_chain)


async def buy(service, payment):
    bought = await service.http.post("/api/workspaces", json={"tier": "basic"}, headers=payment)
    return bought.json()["url"], f"/api/workspaces/{bought.json()['workspaceId']}/extend"


async def test_time_for_a_workspace_that_is_removed_before_the_block_is_due_a_refund(service):
    url, extend = await buy(service, (await service.agent())[1])
    wallet = service.wallet()
    payment = keyed(wallet.pay(PRICE))
    stop_mining(service.chain)
    call = asyncio.create_task(service.http.post(extend, headers=payment))
    await first_claim(service, wallet.address, lambda claim: claim.state == "pending")

    await service.http.delete(url, headers=CONFIRMED)
    resume_mining(service.chain)
    service.chain.ask("evm_mine")

    replies = [await call]
    replies += [
        await service.http.post(extend, headers=h) for h in (payment, keyed(wallet.pay(PRICE)))
    ]
    [claim] = claims_of(service, wallet.address)
    for reply in replies:
        assert status_and_code(reply) == (500, "refund_due")
        assert claim.id in reply.json()["message"]
        assert decoded(reply.headers["payment-response"])["transaction"] == claim.tx
    assert "removed" in replies[0].json()["message"]
    assert f"refund due: {claim.id}" in (await service.command("ledger")).stdout
    assert await differences(service) == []
    assert (await service.http.post(extend, headers=wallet.pay(PRICE))).status_code == 404
    assert states(service, wallet.address) == ["refund_due"]


async def test_credit_goes_back_at_once(service, monkeypatch):
    _, key = await service.agent(funds=2 * PRICE)
    url, extend = await buy(service, key)
    real = MoreTime.work

    async def removed_meanwhile(order, claim):
        done = await real(order, claim)
        await service.http.delete(url, headers=CONFIRMED)
        return done

    monkeypatch.setattr(MoreTime, "work", removed_meanwhile)

    assert status_and_code(await service.http.post(extend, headers=key)) == (409, "unfulfillable")
    assert await balance(service, key) == 0.05


async def test_time_that_was_added_is_not_refunded_by_a_later_removal(service):
    wallet = service.wallet()
    url, extend = await buy(service, (await service.agent())[1])
    payment = repeatable(wallet.pay(PRICE))
    assert (await service.http.post(extend, headers=payment)).json()["secondsLeft"] == 3600
    await service.http.delete(url, headers=CONFIRMED)

    replay = await service.http.post(extend, headers=payment)

    assert (replay.json()["secondsLeft"], states(service, wallet.address)) == (0, ["paid"])


async def test_a_workspace_that_is_gone_before_its_url_was_delivered_is_due_a_refund(
    service, monkeypatch
):
    wallet, may_go, real = service.wallet(), asyncio.Event(), NewWorkspace._work

    async def slowly(*arguments):
        await may_go.wait()
        return await real(*arguments)

    monkeypatch.setattr(NewWorkspace, "_work", slowly)
    async with hanging_up(service, {"tier": "basic"}, wallet.pay(PRICE), "/api/workspaces"):
        await first_claim(service, wallet.address, lambda claim: claim.state == "paid")
    may_go.set()
    await first_claim(service, wallet.address, lambda claim: claim.stored_at)
    sql(service, delete(workspaces))

    retry = await service.http.post(
        "/api/workspaces", json={"tier": "basic"}, headers=wallet.pay(PRICE)
    )

    assert status_and_code(retry) == (500, "refund_due")
    assert states(service, wallet.address) == ["refund_due", "alias"]
