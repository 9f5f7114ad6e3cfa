"""What one wallet, many wallets and one address can take from everyone else."""

import asyncio
from collections import Counter

import pytest
from eth_account import Account

from app.payments.exact import exact_payment as checks
from app.payments.exact import payers
from harness.services import eventually
from harness.wallets import PRICE
from tests.support import tokens
from tests.support.ledger import claims_of, states, status_and_code, unique_program

SEND = "eth_sendRawTransaction"


def relayed(service):
    relayer = Account.from_key(service.settings.relayer_key).address
    return int(service.chain.ask("eth_getTransactionCount", relayer, "pending"), 16)


def source(address):
    return {"Fly-Client-IP": address}


async def exhaust(service, address):
    """Sends bad payments until the address is limited, and returns how many it took."""
    bad, body = service.wallet(0).pay(1) | source(address), unique_program()
    for sent in range(1000):
        if (reply := await service.execute(body, bad)).status_code != 402:
            assert status_and_code(reply) == (429, "too_many_bad_payments")
            assert "retry-after" in reply.headers
            return sent
    raise AssertionError("it was never limited")


@pytest.fixture
def no_refill(monkeypatch):
    """Limits do not recover during the test, however slow the machine."""
    real = payers.RateLimiter
    monkeypatch.setattr(payers, "RateLimiter", lambda burst, per_second: real(burst, 1e-4))


async def test_two_cents_and_a_hundred_authorizations_buy_one_run(
    start_service, database_url, runs
):
    service = await start_service(database_url=database_url)
    wallet = service.wallet(PRICE)

    replies = await asyncio.gather(
        *(service.execute(unique_program(), wallet.pay()) for _ in range(100))
    )

    statuses = Counter(reply.status_code for reply in replies)
    assert (statuses[200], statuses[402] + statuses[429]) == (1, 99)
    assert (runs.started, relayed(service), states(service, wallet.address)) == (1, 1, ["paid"])


async def test_unknown_settlements_never_add_up_to_more_than_the_balance(
    start_service, own_chain, node, runs, monkeypatch
):
    monkeypatch.setattr(checks, "_FUNDS_PATIENCE", 0.5)
    service = await start_service(own_chain, rpc_url=node.url, settle_seconds=0.5)
    wallet = service.wallet(2 * PRICE)
    node.fail(SEND)

    replies = await asyncio.gather(
        *(service.execute(unique_program(), wallet.pay()) for _ in range(10))
    )
    replies.append(await service.execute(unique_program(), wallet.pay()))

    assert Counter(reply.status_code for reply in replies) == {503: 2, 429: 9}
    assert (runs.started, states(service, wallet.address)) == (2, ["pending"] * 2)


@pytest.mark.slow
async def test_a_thousand_empty_wallets_get_no_sandbox_and_few_questions_to_the_node(
    start_service, own_chain, node, runs, no_refill
):
    service = await start_service(own_chain, rpc_url=node.url)
    body, statuses = unique_program(), Counter()

    for _ in range(100):
        calls = [service.execute(body, service.wallet(0).pay()) for _ in range(10)]
        statuses.update(reply.status_code for reply in await asyncio.gather(*calls))

    assert statuses == {402: 60, 429: 940}
    assert (runs.started, relayed(service)) == (0, 0)
    assert node.asked["eth_call"] < 200


async def fail_after_verify(service, node, wallet):
    service.chain.mint(wallet.address, PRICE)
    node.once_before(SEND, lambda: tokens.drain(service.chain, wallet.address))
    return status_and_code(await service.execute(unique_program(), wallet.pay()))


async def test_wallets_whose_payments_fail_after_verification_burn_little_gas(
    start_service, own_chain, node, no_refill
):
    service = await start_service(own_chain, rpc_url=node.url)
    customer, repeater = service.wallet(), service.wallet(0)
    assert (await service.execute(unique_program(), customer.pay())).status_code == 200
    failed, limited = (402, "insufficient_funds"), (429, "payments_failed")

    assert [await fail_after_verify(service, node, repeater) for _ in range(4)] == [failed] * 3 + [
        limited
    ]
    fresh = [await fail_after_verify(service, node, service.wallet(0)) for _ in range(25)]

    assert (fresh, relayed(service)) == ([failed] * 17 + [limited] * 8, 21)
    node.before.clear()
    assert (await service.execute(unique_program(), customer.pay())).status_code == 200


@pytest.mark.slow
async def test_many_failing_payments_that_arrive_at_once_are_cut_off_too(
    start_service, own_chain, node, no_refill
):
    service = await start_service(own_chain, rpc_url=node.url)
    crowd = {wallet.address[2:].lower(): wallet for wallet in map(service.wallet, [PRICE] * 60)}

    async def drain_the_payer(params):
        [payer] = [wallet for address, wallet in crowd.items() if address in params[0]]
        await asyncio.to_thread(tokens.drain, service.chain, payer.address)

    node.before[SEND] = drain_the_payer
    replies = await asyncio.gather(
        *(service.execute(unique_program(), w.pay()) for w in crowd.values())
    )

    assert {reply.status_code for reply in replies} == {402, 429}
    assert relayed(service) <= 40


async def test_a_limited_address_can_still_probe_and_its_customers_still_pay(
    start_service, no_refill
):
    service = await start_service()
    customer = service.wallet()
    await service.execute(unique_program(), customer.pay())

    assert await exhaust(service, "203.0.113.1") == 60
    assert await exhaust(service, "203.0.113.2") == 0, "the header counts only behind Fly"

    probes = [service.http.request(method, "/api/execute") for method in ("GET", "POST") * 50]
    assert {reply.status_code for reply in await asyncio.gather(*probes)} == {402}
    assert (await service.execute(unique_program(), customer.pay())).status_code == 200
    forged = service.wallet(0).pay(payer=customer.address.lower())
    assert (await service.execute(unique_program(), forged)).status_code == 429


async def test_behind_fly_each_client_has_a_limit_of_its_own(start_service, no_refill):
    service = await start_service(behind_fly=True)

    assert await exhaust(service, "203.0.113.1") == 60
    assert await exhaust(service, "::ffff:203.0.113.1") == 0
    assert await exhaust(service, "2001:db8::1") == 60
    assert await exhaust(service, "2001:db8::2") == 0
    elsewhere = service.wallet().pay() | source("2001:db8:0:1::1")
    assert (await service.execute(unique_program(), elsewhere)).status_code == 200


async def queued(service, count):
    async def reached():
        return (await service.http.get("/health.json")).json()["capacity"]["queued"] == count

    await eventually(reached)


async def test_one_payer_past_its_share_waits_while_another_is_served(start_service, runs):
    service = await start_service(slots=4, queue_per_payer=6, queue_seconds=120)
    greedy, modest = service.wallet(), service.wallet()
    runs.may_go.clear()
    flood = asyncio.gather(*(service.execute(unique_program(), greedy.pay()) for _ in range(8)))
    await queued(service, 6)

    assert status_and_code(await service.execute(unique_program(), greedy.pay())) == (429, "busy")
    call = asyncio.create_task(service.execute(unique_program(), modest.pay()))
    await eventually(lambda: runs.started == 3 and states(service, modest.address) == ["paid"])
    assert len(claims_of(service, greedy.address)) == 2
    runs.may_go.set()

    assert {reply.status_code for reply in [*await flood, await call]} == {200}


async def test_a_full_queue_is_a_503_that_leaves_the_payment_good(start_service, runs):
    service = await start_service(slots=1, queue=1, queue_seconds=120)
    runs.may_go.clear()
    ahead = asyncio.gather(
        *(service.execute(unique_program(), service.wallet().pay()) for _ in range(2))
    )
    await queued(service, 1)
    wallet = service.wallet(PRICE)
    payment = wallet.pay()

    reply = await service.execute(unique_program(), payment)

    assert (status_and_code(reply), reply.headers["retry-after"]) == ((503, "busy"), "2")
    assert (service.chain.balance(wallet.address), claims_of(service, wallet.address)) == (
        PRICE,
        [],
    )
    runs.may_go.set()
    await ahead
    assert (await service.execute(unique_program(), payment)).status_code == 200
