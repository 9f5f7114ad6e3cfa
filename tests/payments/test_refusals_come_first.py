"""What can be refused is refused before it takes a sandbox, or holds up anyone else."""

import asyncio
import sqlite3
from contextlib import closing

from app.payments.exact import exact_payment as payment
from app.sandbox.pool import Pool
from app.store.db import SQLITE_FILE
from harness.wallets import PRICE
from tests.support.ledger import repeatable, states, status_and_code, unique_program


async def test_a_wallet_whose_money_is_promised_gets_no_sandbox(
    start_service, own_chain, node, monkeypatch
):
    monkeypatch.setattr(payment, "_FUNDS_PATIENCE", 0.5)
    service = await start_service(own_chain, rpc_url=node.url, settle_seconds=0.3)
    wallet, taken, take = service.wallet(PRICE), [], Pool.take
    node.fail("eth_sendRawTransaction")
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 503
    monkeypatch.setattr(Pool, "take", lambda *a, **k: taken.append(k) or take(*a, **k))

    reply = await service.execute(unique_program(), wallet.pay())

    assert status_and_code(reply) == (429, "payments_pending")
    assert ([each for each in taken if not each], states(service, wallet.address)) == (
        [],
        ["pending"],
    )


async def test_replays_of_a_refused_payment_get_no_sandbox_and_few_tries(
    start_service, own_chain, facilitator, runs
):
    service = await start_service(own_chain, facilitator_url=facilitator.url)
    payment, body = repeatable(service.wallet().pay()), unique_program()
    facilitator.refuses()

    replies = [await service.execute(body, payment) for _ in range(30)]

    assert {reply.status_code for reply in replies} == {402, 503}
    assert (runs.started, len(facilitator.requests) < 12) == (1, True)


async def test_the_server_answers_while_another_process_holds_the_write_lock(service):
    _, key = await service.agent()
    for _ in range(3):
        await service.execute(unique_program(), key)

    with closing(sqlite3.connect(service.settings.data_dir / SQLITE_FILE)) as other:
        other.execute("BEGIN IMMEDIATE")
        call = asyncio.create_task(service.execute(unique_program(), key))
        for _ in range(20):
            assert (await service.http.get("/ready")).status_code == 200
            await asyncio.sleep(0.02)
        assert not call.done()

    assert (await call).status_code == 200
