"""What costs its caller nothing cannot cost us without limit."""

import pytest

from app.payments import limits
from app.payments.credit.credit_payment import CreditPayment
from harness.services import eventually, program
from harness.wallets import PRICE
from tests.support.ledger import repeatable, run_of, status_and_code


async def test_unread_replays_of_a_large_result_share_a_budget(start_service, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_BYTES", 1)
    service = await start_service()
    body, header = (
        program("print(chr(0) * 4_000_000)", tier="standard"),
        repeatable(service.wallet().pay()),
    )
    first = await service.execute(body, header)

    async def is_replayed():
        reply = await service.execute(body, header)
        return reply.is_success and run_of(reply) == run_of(first)

    async with service.http.stream("POST", "/api/execute", json=body, headers=header) as unread:
        assert unread.status_code == 200
        assert status_and_code(await service.execute(body, header)) == (503, "busy")
    await eventually(is_replayed)


@pytest.mark.slow
async def test_fresh_payments_for_one_purchase_cannot_grow_the_ledger_without_end(service):
    wallet, key = service.wallet(PRICE), {"Idempotency-Key": "one"}

    replies = [await service.execute(program("1"), wallet.pay() | key) for _ in range(230)]

    assert {reply.status_code for reply in replies[:200]} == {200}
    assert (429, "too_many_retries") in map(status_and_code, replies[200:])


async def test_credit_that_came_back_after_the_key_was_read_pays(service):
    agent_id, _ = await service.agent(funds=PRICE)
    with service.database() as database:
        payment = CreditPayment(database, agent_id, balance=0)
        async with payment.reserve(PRICE, None):
            assert payment.balance == PRICE
