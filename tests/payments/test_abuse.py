"""What one wallet, many wallets and one address can take from everyone else."""

import asyncio
from collections import Counter

import pytest
from eth_account import Account

from app.payments.exact import payers
from app.payments.exact import payment as checks
from tests.rig import tokens
from tests.rig.services import eventually
from tests.rig.tills import claims_of, lottery, states, verdict
from tests.rig.wallets import PRICE

SEND = "eth_sendRawTransaction"


def relayed(shop):
    relayer = Account.from_key(shop.settings.relayer_key).address
    return int(shop.chain.ask("eth_getTransactionCount", relayer, "pending"), 16)


def source(address):
    return {"Fly-Client-IP": address}


async def exhaust(shop, address):
    """Sends bad payments until the address is limited, and returns how many it took."""
    bad, body = shop.wallet(0).pay(1) | source(address), lottery()
    for sent in range(1000):
        if (reply := await shop.execute(body, bad)).status_code != 402:
            assert verdict(reply) == (429, "too_many_bad_payments")
            assert "retry-after" in reply.headers
            return sent
    raise AssertionError("it was never limited")


@pytest.fixture
def no_refill(monkeypatch):
    """Limits do not recover during the test, however slow the machine."""
    real = payers.RateLimiter
    monkeypatch.setattr(payers, "RateLimiter", lambda burst, per_second: real(burst, 1e-4))


async def test_two_cents_and_a_hundred_authorizations_buy_one_run(open_shop, database_url, runs):
    shop = await open_shop(database_url=database_url)
    wallet = shop.wallet(PRICE)

    replies = await asyncio.gather(*(shop.execute(lottery(), wallet.pay()) for _ in range(100)))

    statuses = Counter(reply.status_code for reply in replies)
    assert (statuses[200], statuses[402] + statuses[429]) == (1, 99)
    assert (runs.started, relayed(shop), states(shop, wallet.address)) == (1, 1, ["paid"])


async def test_unknown_settlements_never_add_up_to_more_than_the_balance(
    open_shop, own_chain, node, runs, monkeypatch
):
    monkeypatch.setattr(checks, "_FUNDS_PATIENCE", 0.5)
    shop = await open_shop(own_chain, rpc_url=node.url, settle_seconds=0.5)
    wallet = shop.wallet(2 * PRICE)
    node.fail(SEND)

    replies = await asyncio.gather(*(shop.execute(lottery(), wallet.pay()) for _ in range(10)))
    replies.append(await shop.execute(lottery(), wallet.pay()))

    assert Counter(reply.status_code for reply in replies) == {503: 2, 429: 9}
    assert (runs.started, states(shop, wallet.address)) == (2, ["pending"] * 2)


@pytest.mark.slow
async def test_a_thousand_empty_wallets_get_no_sandbox_and_few_questions_to_the_node(
    open_shop, own_chain, node, runs, no_refill
):
    shop = await open_shop(own_chain, rpc_url=node.url)
    body, statuses = lottery(), Counter()

    for _ in range(100):
        calls = [shop.execute(body, shop.wallet(0).pay()) for _ in range(10)]
        statuses.update(reply.status_code for reply in await asyncio.gather(*calls))

    assert statuses == {402: 60, 429: 940}
    assert (runs.started, relayed(shop)) == (0, 0)
    assert node.asked["eth_call"] < 200


async def spoil(shop, node, wallet):
    shop.chain.mint(wallet.address, PRICE)
    node.once_before(SEND, lambda: tokens.drain(shop.chain, wallet.address))
    return verdict(await shop.execute(lottery(), wallet.pay()))


async def test_wallets_that_spoil_their_payments_burn_little_gas(
    open_shop, own_chain, node, no_refill
):
    shop = await open_shop(own_chain, rpc_url=node.url)
    customer, repeater = shop.wallet(), shop.wallet(0)
    assert (await shop.execute(lottery(), customer.pay())).status_code == 200
    spoiled, limited = (402, "insufficient_funds"), (429, "payments_failed")

    assert [await spoil(shop, node, repeater) for _ in range(4)] == [spoiled] * 3 + [limited]
    fresh = [await spoil(shop, node, shop.wallet(0)) for _ in range(25)]

    assert (fresh, relayed(shop)) == ([spoiled] * 17 + [limited] * 8, 21)
    node.before.clear()
    assert (await shop.execute(lottery(), customer.pay())).status_code == 200


async def test_a_crowd_of_spoilers_that_arrives_at_once_is_cut_off_too(
    open_shop, own_chain, node, no_refill
):
    shop = await open_shop(own_chain, rpc_url=node.url)
    crowd = {wallet.address[2:].lower(): wallet for wallet in map(shop.wallet, [PRICE] * 60)}

    async def drain_the_payer(params):
        [payer] = [wallet for address, wallet in crowd.items() if address in params[0]]
        await asyncio.to_thread(tokens.drain, shop.chain, payer.address)

    node.before[SEND] = drain_the_payer
    replies = await asyncio.gather(*(shop.execute(lottery(), w.pay()) for w in crowd.values()))

    assert {reply.status_code for reply in replies} == {402, 429}
    assert relayed(shop) <= 40


async def test_a_limited_address_can_still_probe_and_its_customers_still_pay(open_shop, no_refill):
    shop = await open_shop()
    customer = shop.wallet()
    await shop.execute(lottery(), customer.pay())

    assert await exhaust(shop, "203.0.113.1") == 60
    assert await exhaust(shop, "203.0.113.2") == 0, "the header counts only behind Fly"

    probes = [shop.http.request(method, "/api/execute") for method in ("GET", "POST") * 50]
    assert {reply.status_code for reply in await asyncio.gather(*probes)} == {402}
    assert (await shop.execute(lottery(), customer.pay())).status_code == 200
    forged = shop.wallet(0).pay(payer=customer.address.lower())
    assert (await shop.execute(lottery(), forged)).status_code == 429


async def test_behind_fly_each_client_has_a_limit_of_its_own(open_shop, no_refill):
    shop = await open_shop(behind_fly=True)

    assert await exhaust(shop, "203.0.113.1") == 60
    assert await exhaust(shop, "::ffff:203.0.113.1") == 0
    assert await exhaust(shop, "2001:db8::1") == 60
    assert await exhaust(shop, "2001:db8::2") == 0
    elsewhere = shop.wallet().pay() | source("2001:db8:0:1::1")
    assert (await shop.execute(lottery(), elsewhere)).status_code == 200


async def queued(shop, count):
    async def reached():
        return (await shop.http.get("/health.json")).json()["capacity"]["queued"] == count

    await eventually(reached)


async def test_one_payer_past_its_share_waits_while_another_is_served(open_shop, runs):
    shop = await open_shop(slots=4, queue_per_payer=6, queue_seconds=120)
    greedy, modest = shop.wallet(), shop.wallet()
    runs.may_go.clear()
    flood = asyncio.gather(*(shop.execute(lottery(), greedy.pay()) for _ in range(8)))
    await queued(shop, 6)

    assert verdict(await shop.execute(lottery(), greedy.pay())) == (429, "busy")
    call = asyncio.create_task(shop.execute(lottery(), modest.pay()))
    await eventually(lambda: runs.started == 3 and states(shop, modest.address) == ["paid"])
    assert len(claims_of(shop, greedy.address)) == 2
    runs.may_go.set()

    assert {reply.status_code for reply in [*await flood, await call]} == {200}


async def test_a_full_queue_is_a_503_that_leaves_the_payment_good(open_shop, runs):
    shop = await open_shop(slots=1, queue=1, queue_seconds=120)
    runs.may_go.clear()
    ahead = asyncio.gather(*(shop.execute(lottery(), shop.wallet().pay()) for _ in range(2)))
    await queued(shop, 1)
    wallet = shop.wallet(PRICE)
    payment = wallet.pay()

    reply = await shop.execute(lottery(), payment)

    assert (verdict(reply), reply.headers["retry-after"]) == ((503, "busy"), "2")
    assert (shop.chain.balance(wallet.address), claims_of(shop, wallet.address)) == (PRICE, [])
    runs.may_go.set()
    await ahead
    assert (await shop.execute(lottery(), payment)).status_code == 200
