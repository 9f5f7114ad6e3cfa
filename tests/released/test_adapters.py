"""The reshaped classes and functions do their released work, through today's code."""

import secrets
import time
from contextlib import nullcontext

import pytest
from litestar import post
from litestar.types import ASGIApp

from app.chain.settlement import Paid
from app.errors import ApiError
from app.http.bodies import Incoming
from app.payments.claim import Claim
from tests.released.by_hand import front, wired_by_hand
from tests.released.manifest import old
from tests.support.ledger import states
from tests.support.services import program
from tests.support.wallets import PRICE


def greeting(name, applied=None):
    """An order of a caller's own."""

    class Greeting(old("payments.order:Paperwork")):
        product = "greeting"

        async def work(self, claim):
            return old("payments.order:Goods")(b'{"hello":"%s"}' % name.encode(), applied)

    return Greeting(PRICE, name)


async def with_own_routes(it, _stack, routes):
    offer = old("payments.wire:Offer")(f"{it.url}/greet", "A greeting.", PRICE)

    @post("/greet")
    async def greet(request: Incoming) -> ASGIApp:
        return await it.till.charge(request, offer, lambda: greeting("any payer"))

    @post("/greet/agent")
    async def greet_agent(request: Incoming) -> ASGIApp:
        agent = await it.till.agent(request)
        return it.till.sell(request, greeting(agent.name), it.till.credit_of(agent))

    return old("api.edge:application")([*routes, *front(it, None), greet, greet_agent])


@pytest.fixture(scope="module")
async def wired(chain, isolation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    async with wired_by_hand(chain, isolation, folder, with_own_routes) as service:
        yield service


async def test_a_service_wired_by_hand_sells_a_run_once(wired):
    payment, before = wired.wallet().pay(), wired.revenue()
    assert (await wired.execute(program("echo $SRANDOM", "bash"))).status_code == 402

    first, again = [await wired.execute(program("echo $SRANDOM", "bash"), payment) for _ in "12"]

    assert (first.status_code, again.content) == (200, first.content)
    assert wired.revenue() == before + PRICE


async def test_it_serves_its_pages_its_documents_and_its_tool(wired):
    for path in ("/", "/docs", "/llms.txt", "/health", "/static/site.css", "/.well-known/x402"):
        assert (await wired.http.get(path)).status_code == 200, path
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    tools = await wired.http.post("/mcp", json=call, headers={"Accept": "application/json"})
    served = (await wired.http.get("/openapi.json")).json()
    made = old("api.discovery.openapi:document")(wired.settings, served["info"]["x-guidance"])
    execute = old("api.discovery.operations:by_topic")(wired.settings)["Run code"][0]

    assert tools.json()["result"]["tools"][0]["name"] == "execute"
    assert made["paths"].keys() == served["paths"].keys()
    assert (execute.route, execute.key, execute.prices[0]) == (
        "POST /api/execute",
        "optional",
        PRICE,
    )


async def test_a_callers_own_order_is_sold_for_a_wallet_or_for_credit(wired):
    _, key = await wired.agent("ada", 2 * PRICE)

    by_wallet = await wired.http.post("/greet", headers=wired.wallet().pay())
    by_credit = await wired.http.post("/greet/agent", headers=key)

    assert (await wired.http.post("/greet")).status_code == 402
    assert by_wallet.json() == {"hello": "any payer"}
    assert by_credit.json() == {"balance": 0.02, "hello": "ada"}


async def buy(wired, order, payment):
    visit = wired.gate.visit("127.0.0.1", None)
    try:
        return await wired.gate.sell(order, payment, visit), visit
    finally:
        wired.gate.leave(visit, delivered=True)


async def test_the_gate_sells_for_a_wallet_payment_and_the_rail_confirms_it(wired):
    wallet, applied = wired.wallet(), []
    tender = old("payments.wire:read_header")(wallet.pay()["PAYMENT-SIGNATURE"])
    payment = old("payments.wallet:WalletPayment")(wired.rail, tender, wired.offers.run["basic"])

    sale, visit = await buy(wired, greeting("wallet", applied.append), payment)

    assert old("api.till:with_balance")(sale, payment) == b'{"hello":"wallet"}'
    assert (len(applied), visit.attends, visit.has_left) == (1, sale.claim.id, True)
    assert await wired.rail.still_paid(sale.claim) == Paid(sale.claim.tx)
    assert await wired.rail.settle(sale.claim, again=True) == Paid(sale.claim.tx)
    assert await wired.rail.ledger.has_paid(payment.payer)
    assert (await wired.rail.check(), wired.rail.promised) == (None, {})


async def test_a_callers_own_way_to_pay_is_called_by_its_released_methods(wired):
    calls = []

    class Voucher(old("payments.order:Payment")):
        network = asset = "voucher"
        payer, nonce = "holder", "1"

        async def authenticate(self, visit):
            calls.append("authenticate")

        async def check_unspent(self, visit):
            calls.append("check_unspent")

        def funded(self, price, visit):
            return nullcontext(calls.append(price))

        def charge(self, connection, claim):
            claim.proof = b"stamped"
            return True

        def waive(self, connection):
            calls.append("waive")

        async def settle(self, claim, *, again):
            calls.append((claim.proof, again))
            return Paid("voucher 1")

    sale, _ = await buy(wired, greeting("voucher"), Voucher())

    assert calls == ["authenticate", PRICE, (b"stamped", False)]
    assert (sale.claim.state, sale.claim.tx, sale.claim.amount) == ("paid", "voucher 1", PRICE)


def draft(order, payer, visit, network="credit"):
    return Claim(
        id=secrets.token_hex(16),
        network=network,
        asset=network,
        payer=payer,
        nonce=secrets.token_hex(16),
        amount=order.price,
        product=order.product,
        fingerprint=order.fingerprint,
        state="pending",
        created_at=time.time(),
        holder=visit.token,
        attended_by=visit.token,
        lease_until=time.time() + 60,
    )


async def test_the_ledger_takes_a_claim_from_its_draft_to_its_collection(wired):
    ledger, order = wired.rail.ledger, greeting("ledger")
    first, second = (
        old("payments.order:Visit")(f"{ledger.replica.id}/{n}", "", None) for n in "ab"
    )
    claim, retry = (draft(order, "payer", each, "voucher") for each in (first, second))
    entitlement, waived = old("payments.entitlement"), []
    ledger.working.add(first.token)
    ledger.present.add(first.token)

    assert not await ledger.claim(claim, lambda *_: False)
    assert await ledger.claim(claim, lambda *_: True)
    assert not await ledger.claim(claim, lambda *_: True)
    assert await ledger.look(claim.id) == (claim, True)
    assert await ledger.earlier(retry, may_be_known=True) is None

    await ledger.record(claim, Paid("0x1"))
    await ledger.release(claim, first.token, failed=True)
    await ledger.leave(claim.id, first, delivered=False)
    earlier = await ledger.earlier(retry, may_be_known=True)
    assert (earlier.claim.id, earlier.claim.failures, earlier.presented) == (claim.id, 1, None)
    entitlement.check_entitled(earlier, retry, order)
    entitlement.check_collectable(earlier.claim)
    with pytest.raises(ApiError, match="another request"):
        entitlement.check_entitled(earlier, retry, greeting("another"))

    goods = old("payments.order:Goods")(b"{}", lasting=True)
    assert await ledger.adopt(earlier, retry, second, waived.append)
    assert await ledger.take_over(earlier.claim, second, time.time() + 60)
    assert not await ledger.store(claim, first, goods)
    assert await ledger.store(claim, second, goods)
    assert (await ledger.result(claim), len(waived)) == (b"{}", 1)
    assert states(wired, "payer") == ["paid", "alias"]


async def test_the_reconciler_gives_back_the_credit_of_abandoned_work(wired):
    ledger, (agent_id, _) = wired.rail.ledger, await wired.agent(funds=PRICE)
    payment = old("payments.credit:CreditPayment")(ledger.database, agent_id, PRICE)
    claim = draft(greeting("nobody"), agent_id, wired.gate.visit("", None))
    assert await ledger.claim(claim, payment.charge)
    assert (payment.balance, await ledger.abandoned_credit()) == (0, [claim])

    await old("payments.reconciler:Reconciler")(rail=wired.rail).reconcile()

    assert (await wired.till.agents.get(agent_id)).balance == PRICE


async def test_a_closed_gate_sells_nothing(wired, monkeypatch):
    monkeypatch.setattr(wired.gate, "is_open", False)

    reply = await wired.execute(program("true", "bash"), wired.wallet().pay())

    assert (reply.status_code, reply.json()["code"]) == (503, "shutting_down")
