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

from app.http import paywall
from app.payments.exact import payment as checks
from app.store.tables import results
from tests.rig.services import eventually
from tests.rig.tills import (
    abandon,
    claims_of,
    differences,
    first_claim,
    hanging_up,
    keyed,
    lottery,
    sql,
    states,
    verdict,
)
from tests.rig.wallets import PRICE


@pytest.fixture
def shop(audited_shop):
    return audited_shop


def spent(shop, wallet):
    return (10_000_000 - shop.chain.balance(wallet.address)) / PRICE


async def test_a_replay_gets_the_stored_result_even_after_expiry(shop, runs, monkeypatch):
    wallet, body = shop.wallet(PRICE), lottery()
    payment = wallet.pay()
    first = await shop.execute(body, payment)
    later = SimpleNamespace(time=lambda: time.time() + 3600, monotonic=time.monotonic)
    monkeypatch.setattr(checks, "time", later)

    again = await shop.execute(body, payment)

    assert (again.status_code, again.content, runs.started) == (200, first.content, 1)
    assert again.headers["payment-response"] == first.headers["payment-response"]
    assert (await shop.execute(body, shop.wallet().pay())).status_code == 402


@pytest.mark.parametrize(
    "change", [{"code": "id"}, {"stdin": "x"}, {"tier": "standard"}, {"timeoutSecs": 1}]
)
async def test_a_payment_buys_only_its_first_request(shop, runs, change):
    payment, body = shop.wallet().pay(), lottery()
    await shop.execute(body, payment)

    reply = await shop.execute(body | change, payment)

    assert (verdict(reply), runs.started) == ((409, "payment_reused"), 1)


async def test_a_payment_for_a_run_buys_no_key(shop):
    payment = shop.wallet().pay()
    await shop.execute(lottery(), payment)

    reply = await shop.http.post("/api/agents", json={"name": "a", "amount": 0.02}, headers=payment)

    assert verdict(reply) == (409, "payment_reused")


async def test_one_payment_raced_across_requests_buys_one(shop, runs):
    wallet = shop.wallet()
    payment = wallet.pay()

    replies = await asyncio.gather(*(shop.execute(lottery(), payment) for _ in range(8)))

    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
    assert (runs.started, spent(shop, wallet)) == (1, 1)


@pytest.mark.parametrize("signs_afresh", [False, True])
@pytest.mark.parametrize("run_is_over", [False, True])
async def test_an_empty_wallet_collects_after_a_dropped_connection(
    shop, runs, signs_afresh, run_is_over
):
    wallet, body = shop.wallet(PRICE), lottery()
    payment = wallet.pay()
    await abandon(shop, runs, wallet.address, body, payment)
    if run_is_over:
        runs.may_go.set()
        await first_claim(shop, wallet.address, lambda claim: claim.stored_at)

    retry = asyncio.create_task(shop.execute(body, wallet.pay() if signs_afresh else payment))
    await eventually(lambda: len(states(shop, wallet.address)) == 1 + signs_afresh)
    runs.may_go.set()

    assert (await retry).json()["executionId"] == f"exec_{claims_of(shop, wallet.address)[0].id}"
    assert runs.started == 1


async def test_the_payment_that_collected_is_never_settled_and_buys_nothing_else(shop, runs):
    wallet, body = shop.wallet(), lottery()
    await abandon(shop, runs, wallet.address, body, wallet.pay())
    runs.may_go.set()
    second = wallet.pay()

    collected = await shop.execute(body, second)

    assert (await shop.execute(body, second)).content == collected.content
    assert verdict(await shop.execute(lottery(), second)) == (409, "payment_reused")
    assert (states(shop, wallet.address), spent(shop, wallet)) == (["paid", "alias"], 1)


async def test_an_owed_result_goes_to_no_other_wallet_and_to_one_retry_only(shop, runs):
    wallet, stranger, body = shop.wallet(), shop.wallet(), lottery()
    await abandon(shop, runs, wallet.address, body, wallet.pay())
    runs.may_go.set()

    replies = [await shop.execute(body, stranger.pay())]
    replies += await asyncio.gather(*(shop.execute(body, wallet.pay()) for _ in range(3)))

    assert len({reply.json()["output"] for reply in replies}) == 4
    assert (spent(shop, wallet), spent(shop, stranger)) == (3, 1)


async def test_the_stock_python_client_times_out_having_paid_and_then_collects(shop, runs):
    wallet, body, client = shop.wallet(), lottery(), x402Client()
    register_exact_evm_client(client, EthAccountSigner(wallet.account))
    runs.may_go.clear()

    async with x402HttpxClient(client, base_url=shop.url, trust_env=False) as http:
        with pytest.raises(Exception, match=r"^(Failed to handle payment.*)?$") as gave_up:
            await http.post("/api/execute", json=body)
        assert isinstance(gave_up.value.__cause__ or gave_up.value, httpx.ReadTimeout)
        await first_claim(shop, wallet.address, lambda claim: claim.attended_by is None)
        runs.may_go.set()
        reply = await http.post("/api/execute", json=body, timeout=60)

    assert (reply.status_code, runs.started, spent(shop, wallet)) == (200, 1, 1)


async def test_a_new_payment_after_delivery_is_a_new_purchase(shop):
    wallet, body = shop.wallet(), lottery()

    outputs = {(await shop.execute(body, wallet.pay())).json()["output"] for _ in range(10)}

    assert (len(outputs), spent(shop, wallet)) == (10, 10)


async def test_a_new_payment_beside_a_connected_call_is_a_new_purchase(shop, runs):
    wallet, body = shop.wallet(), lottery()
    runs.may_go.clear()

    both = asyncio.gather(*(shop.execute(body, wallet.pay()) for _ in range(2)))
    await eventually(lambda: runs.started == 2)
    runs.may_go.set()

    assert (len({reply.json()["output"] for reply in await both}), spent(shop, wallet)) == (2, 2)


async def test_a_client_that_goes_just_before_the_answer_is_still_owed(shop, runs, monkeypatch):
    wallet, body, real = shop.wallet(), lottery(), paywall.answer_body
    content = json.dumps(body)
    head = "".join(f"{name}: {value}\r\n" for name, value in wallet.pay().items())
    head += f"Host: localhost\r\nContent-Length: {len(content)}\r\n"

    def goes(*sale):
        client.close()
        return real(*sale)

    monkeypatch.setattr(paywall, "answer_body", goes)
    with socket.create_connection(("127.0.0.1", shop.settings.port)) as client:
        client.sendall(f"POST /api/execute HTTP/1.1\r\n{head}\r\n{content}".encode())
        await first_claim(shop, wallet.address, lambda c: c.delivered_at or not c.attended_by)

    assert (await shop.execute(body, wallet.pay())).status_code == 200
    assert (runs.started, spent(shop, wallet)) == (1, 1)


async def test_a_large_result_that_was_cut_off_is_still_owed(shop):
    wallet = shop.wallet()
    body = lottery() | {"code": "yes | head -c 8000000", "tier": "premium"}
    async with hanging_up(shop, body, wallet.pay()):
        await first_claim(shop, wallet.address, lambda claim: claim.stored_at)
    await first_claim(shop, wallet.address, lambda claim: claim.attended_by is None)

    reply = await shop.execute(body, wallet.pay())

    assert (len(reply.json()["stdout"]), spent(shop, wallet)) == (8_000_000, 1)


async def test_a_key_returns_the_first_result_to_its_own_wallet_only(shop):
    wallet, stranger, body = shop.wallet(), shop.wallet(), lottery()
    first = await shop.execute(body, keyed(wallet.pay()))

    assert (await shop.execute(body, keyed(wallet.pay()))).content == first.content
    assert verdict(await shop.execute(lottery(), keyed(wallet.pay()))) == (409, "key_reused")
    assert (await shop.execute(body, keyed(stranger.pay()))).content != first.content
    assert (await shop.execute(body, keyed(wallet.pay(), "x" * 256))).status_code == 400
    assert (spent(shop, wallet), spent(shop, stranger)) == (1, 1)


@pytest.mark.parametrize("funds", [PRICE, 100 * PRICE])
async def test_concurrent_payments_under_one_key_are_one_purchase(shop, runs, funds):
    wallet, body = shop.wallet(funds), lottery()

    replies = await asyncio.gather(*(shop.execute(body, keyed(wallet.pay())) for _ in range(8)))

    assert [reply.status_code for reply in replies] == [200] * 8
    assert (len({reply.content for reply in replies}), runs.started) == (1, 1)
    assert shop.chain.balance(wallet.address) == funds - PRICE


async def test_two_keys_are_two_purchases_though_the_first_is_undelivered(shop, runs):
    wallet, body = shop.wallet(), lottery()
    await abandon(shop, runs, wallet.address, body, keyed(wallet.pay(), "a"))
    runs.may_go.set()

    second, first = [await shop.execute(body, keyed(wallet.pay(), key)) for key in "ba"]

    assert first.json()["output"] != second.json()["output"]
    assert spent(shop, wallet) == 2


async def test_a_payment_copied_from_the_chain_is_useless_without_its_key(shop):
    wallet, body = shop.wallet(), lottery()
    payment = wallet.pay()
    first = await shop.execute(body, keyed(payment))

    for guess in (payment, keyed(payment, "guess")):
        assert verdict(await shop.execute(body, guess)) == (409, "key_required")
    assert (await shop.execute(body, keyed(payment))).content == first.content


@pytest.mark.parametrize("signs_afresh", [False, True])
async def test_our_failure_is_a_503_and_is_run_again_for_nothing(shop, runs, signs_afresh):
    wallet, body = shop.wallet(PRICE), lottery()
    payment, runs.to_fail = wallet.pay(), 2

    replies = [await shop.execute(body, wallet.pay() if signs_afresh else payment) for _ in "123"]

    assert list(map(verdict, replies)) == [(503, "our_failure")] * 2 + [(200, None)]
    assert "payment-required" not in replies[0].headers
    assert replies[0].headers["retry-after"].isdigit()


async def test_three_failures_make_a_refund_due(shop, runs):
    wallet, body = shop.wallet(), lottery()
    payment, runs.to_fail = wallet.pay(), 3

    replies = [await shop.execute(body, payment) for _ in range(4)]

    assert list(map(verdict, replies)) == [(503, "our_failure")] * 3 + [(500, "refund_due")]
    assert (runs.started, spent(shop, wallet)) == (3, 1)


async def test_a_pruned_result_is_gone_but_its_claim_stays(open_shop, database_url, runs):
    shop = await open_shop(database_url=database_url, result_hours=0.0002)
    wallet, body = shop.wallet(), lottery()
    payment = keyed(wallet.pay())
    assert (await shop.execute(body, payment)).status_code == 200
    await first_claim(shop, wallet.address, lambda claim: claim.pruned_at)

    for retry in (payment, keyed(wallet.pay())):
        assert verdict(await shop.execute(body, retry)) == (410, "result_pruned")

    assert sql(shop, select(func.count()).select_from(results)) == [(0,)]
    assert (runs.started, shop.takings(), await differences(shop)) == (1, PRICE, [])
