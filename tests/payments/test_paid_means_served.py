"""The table in docs/guarantees.md, row by row."""

import asyncio
import json
import socket
import time
from types import SimpleNamespace

import httpx
import pytest
from sqlalchemy import func, select
from x402 import x402Client
from x402.http.clients import x402HttpxClient
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact.register import register_exact_evm_client

from app.payments.exact import exact_payment as checks
from app.store.tables import results
from app.web import paywall
from harness.services import eventually, sql
from harness.wallets import PRICE
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    first_claim,
    hanging_up,
    keyed,
    repeatable,
    run_of,
    states,
    status_and_code,
    unique_program,
)


@pytest.fixture
def service(audited_service):
    return audited_service


def spent(service, wallet):
    return (10_000_000 - service.chain.balance(wallet.address)) / PRICE


async def test_a_replay_gets_the_stored_result_even_after_expiry(service, runs, monkeypatch):
    wallet, body = service.wallet(PRICE), unique_program()
    payment = repeatable(wallet.pay())
    first = await service.execute(body, payment)
    later = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
    monkeypatch.setattr(checks, "time", later)

    again = await service.execute(body, payment)

    assert (run_of(again), runs.started) == (run_of(first), 1)
    assert again.headers["payment-response"] == first.headers["payment-response"]
    assert (await service.execute(body, service.wallet().pay())).status_code == 402


@pytest.mark.parametrize(
    "change", [{"code": "id"}, {"stdin": "x"}, {"tier": "standard"}, {"timeoutSecs": 1}]
)
async def test_a_payment_buys_only_its_first_request(service, runs, change):
    payment, body = repeatable(service.wallet().pay()), unique_program()
    await service.execute(body, payment)

    reply = await service.execute(body | change, payment)

    assert (status_and_code(reply), runs.started) == ((409, "payment_reused"), 1)


async def test_a_payment_for_a_run_buys_no_key(service):
    payment = repeatable(service.wallet().pay())
    await service.execute(unique_program(), payment)

    reply = await service.http.post(
        "/api/agents", json={"name": "a", "amount": 0.02}, headers=payment
    )

    assert status_and_code(reply) == (409, "payment_reused")


async def test_one_payment_raced_across_requests_buys_one(service, runs):
    wallet = service.wallet()
    payment = wallet.pay()

    replies = await asyncio.gather(*(service.execute(unique_program(), payment) for _ in range(8)))

    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
    assert (runs.started, spent(service, wallet)) == (1, 1)


@pytest.mark.parametrize("signs_afresh", [False, True])
@pytest.mark.parametrize("run_is_over", [False, True])
async def test_an_empty_wallet_collects_after_a_dropped_connection(
    service, runs, signs_afresh, run_is_over
):
    wallet, body = service.wallet(PRICE), unique_program()
    payment = wallet.pay() if signs_afresh else repeatable(wallet.pay())
    await abandon(service, runs, wallet.address, body, payment)
    if run_is_over:
        runs.may_go.set()
        await first_claim(service, wallet.address, lambda claim: claim.stored_at)

    retry = asyncio.create_task(service.execute(body, wallet.pay() if signs_afresh else payment))
    await eventually(lambda: len(states(service, wallet.address)) == 1 + signs_afresh)
    runs.may_go.set()

    assert (await retry).json()["executionId"] == f"exec_{claims_of(service, wallet.address)[0].id}"
    assert runs.started == 1


async def test_the_payment_that_collected_is_never_settled_and_buys_nothing_else(service, runs):
    wallet, body = service.wallet(), unique_program()
    await abandon(service, runs, wallet.address, body, wallet.pay())
    runs.may_go.set()
    second = repeatable(wallet.pay())

    collected = await service.execute(body, second)

    assert run_of(await service.execute(body, second)) == run_of(collected)
    assert status_and_code(await service.execute(unique_program(), second)) == (
        409,
        "payment_reused",
    )
    assert (states(service, wallet.address), spent(service, wallet)) == (["paid", "alias"], 1)


async def test_an_owed_result_goes_to_no_other_wallet_and_to_one_retry_only(service, runs):
    wallet, stranger, body = service.wallet(), service.wallet(), unique_program()
    await abandon(service, runs, wallet.address, body, wallet.pay())
    runs.may_go.set()

    replies = [await service.execute(body, stranger.pay())]
    replies += await asyncio.gather(*(service.execute(body, wallet.pay()) for _ in range(3)))

    assert len({reply.json()["output"] for reply in replies}) == 4
    assert (spent(service, wallet), spent(service, stranger)) == (3, 1)


async def test_the_stock_python_client_times_out_having_paid_and_then_collects(service, runs):
    wallet, body, client = service.wallet(), unique_program(), x402Client()
    register_exact_evm_client(client, EthAccountSigner(wallet.account))
    runs.may_go.clear()

    async with x402HttpxClient(client, base_url=service.url, trust_env=False) as http:
        with pytest.raises(Exception, match=r"^(Failed to handle payment.*)?$") as gave_up:
            await http.post("/api/execute", json=body)
        assert isinstance(gave_up.value.__cause__ or gave_up.value, httpx.ReadTimeout)
        await first_claim(service, wallet.address, lambda claim: claim.attended_by is None)
        runs.may_go.set()
        reply = await http.post("/api/execute", json=body, timeout=60)

    assert (reply.status_code, runs.started, spent(service, wallet)) == (200, 1, 1)


async def test_a_new_payment_after_delivery_is_a_new_purchase(service):
    wallet, body = service.wallet(), unique_program()

    outputs = {(await service.execute(body, wallet.pay())).json()["output"] for _ in range(10)}

    assert (len(outputs), spent(service, wallet)) == (10, 10)


async def test_a_new_payment_beside_a_connected_call_is_a_new_purchase(service, runs):
    wallet, body = service.wallet(), unique_program()
    runs.may_go.clear()

    both = asyncio.gather(*(service.execute(body, wallet.pay()) for _ in range(2)))
    await eventually(lambda: runs.started == 2)
    runs.may_go.set()

    assert (len({reply.json()["output"] for reply in await both}), spent(service, wallet)) == (2, 2)


async def test_a_client_that_goes_just_before_the_answer_is_still_owed(service, runs, monkeypatch):
    wallet, body, real = service.wallet(), unique_program(), paywall.answer_body
    content = json.dumps(body)
    head = "".join(f"{name}: {value}\r\n" for name, value in wallet.pay().items())
    head += f"Host: localhost\r\nContent-Length: {len(content)}\r\n"

    def goes(*sale):
        client.close()
        return real(*sale)

    monkeypatch.setattr(paywall, "answer_body", goes)
    with socket.create_connection(("127.0.0.1", service.settings.port)) as client:
        client.sendall(f"POST /api/execute HTTP/1.1\r\n{head}\r\n{content}".encode())
        await first_claim(service, wallet.address, lambda c: c.delivered_at or not c.attended_by)

    assert (await service.execute(body, wallet.pay())).status_code == 200
    assert (runs.started, spent(service, wallet)) == (1, 1)


async def test_a_large_result_that_was_cut_off_is_still_owed(service):
    wallet = service.wallet()
    body = unique_program() | {"code": "yes | head -c 8000000", "tier": "premium"}
    async with hanging_up(service, body, wallet.pay()):
        await first_claim(service, wallet.address, lambda claim: claim.stored_at)
    await first_claim(service, wallet.address, lambda claim: claim.attended_by is None)

    reply = await service.execute(body, wallet.pay())

    assert (len(reply.json()["stdout"]), spent(service, wallet)) == (8_000_000, 1)


async def test_a_key_returns_the_first_result_to_its_own_wallet_only(service):
    wallet, stranger, body = service.wallet(), service.wallet(), unique_program()
    first = await service.execute(body, keyed(wallet.pay()))

    assert run_of(await service.execute(body, keyed(wallet.pay()))) == run_of(first)
    assert status_and_code(await service.execute(unique_program(), keyed(wallet.pay()))) == (
        409,
        "key_reused",
    )
    assert run_of(await service.execute(body, keyed(stranger.pay()))) != run_of(first)
    assert (await service.execute(body, keyed(wallet.pay(), "x" * 256))).status_code == 400
    assert (spent(service, wallet), spent(service, stranger)) == (1, 1)


@pytest.mark.parametrize("funds", [PRICE, 100 * PRICE])
async def test_concurrent_payments_under_one_key_are_one_purchase(service, runs, funds):
    wallet, body = service.wallet(funds), unique_program()

    replies = await asyncio.gather(*(service.execute(body, keyed(wallet.pay())) for _ in range(8)))

    assert [reply.status_code for reply in replies] == [200] * 8
    assert (len({run_of(reply)["output"] for reply in replies}), runs.started) == (1, 1)
    assert service.chain.balance(wallet.address) == funds - PRICE


async def test_two_keys_are_two_purchases_though_the_first_is_undelivered(service, runs):
    wallet, body = service.wallet(), unique_program()
    await abandon(service, runs, wallet.address, body, keyed(wallet.pay(), "a"))
    runs.may_go.set()

    second, first = [await service.execute(body, keyed(wallet.pay(), key)) for key in "ba"]

    assert first.json()["output"] != second.json()["output"]
    assert spent(service, wallet) == 2


@pytest.mark.parametrize("signs_afresh", [False, True])
async def test_our_failure_is_a_503_and_is_run_again_for_nothing(service, runs, signs_afresh):
    wallet, body = service.wallet(PRICE), unique_program()
    payment, runs.to_fail = repeatable(wallet.pay()), 2

    replies = [
        await service.execute(body, wallet.pay() if signs_afresh else payment) for _ in "123"
    ]

    assert list(map(status_and_code, replies)) == [(503, "our_failure")] * 2 + [(200, None)]
    assert "payment-required" not in replies[0].headers
    assert replies[0].headers["retry-after"].isdigit()


async def test_three_failures_make_a_refund_due(service, runs):
    wallet, body = service.wallet(), unique_program()
    payment, runs.to_fail = repeatable(wallet.pay()), 3

    replies = [await service.execute(body, payment) for _ in range(4)]

    assert list(map(status_and_code, replies)) == [(503, "our_failure")] * 3 + [(500, "refund_due")]
    assert (runs.started, spent(service, wallet)) == (3, 1)


async def test_a_pruned_result_is_gone_but_its_claim_stays(start_service, database_url, runs):
    service = await start_service(database_url=database_url, result_hours=0.0002)
    wallet, body = service.wallet(), unique_program()
    payment = keyed(wallet.pay())
    assert (await service.execute(body, payment)).status_code == 200
    await first_claim(service, wallet.address, lambda claim: claim.pruned_at)

    for retry in (payment, keyed(wallet.pay())):
        assert status_and_code(await service.execute(body, retry)) == (410, "result_pruned")

    assert sql(service, select(func.count()).select_from(results)) == [(0,)]
    assert (runs.started, service.revenue(), await differences(service)) == (1, PRICE, [])
