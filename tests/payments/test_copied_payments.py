"""What the chain shows is public, and proves nothing about who is asking."""

import asyncio

import pytest
from eth_abi import decode
from x402 import x402Client
from x402.extensions.payment_identifier import append_payment_identifier_to_extensions
from x402.http.clients import x402HttpxClient
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact.register import register_exact_evm_client

from harness.channels import DEPOSIT, Payer
from harness.services import eventually
from harness.wallets import PRICE, decoded
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    first_claim,
    keyed,
    run_of,
    states,
    status_and_code,
    unique_program,
)
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.wire import to_header

FIVE_DOLLARS = 5_000_000


@pytest.fixture(scope="module")
async def service(start_shared_service, shared_database_url):
    started = await start_shared_service(database_url=shared_database_url, metered=True, slots=8)
    yield started
    assert await differences(started) == []


def copied_from(service, tx):
    """The header that anyone can make from a transaction."""
    data = bytes.fromhex(service.chain.ask("eth_getTransactionByHash", tx)["input"][10:])
    *terms, nonce, signature = decode(
        ["address"] * 2 + ["uint256"] * 3 + ["bytes32", "bytes"], data
    )
    return service.wallet(0).header(Authorization(*terms, f"0x{nonce.hex()}", signature))


async def guesses(service, body, headers):
    """The answers to the right request and to a wrong one."""
    replies = [await service.execute(each, headers) for each in (body, body | {"stdin": "1234"})]
    return [(reply.status_code, reply.json()) for reply in replies]


@pytest.mark.parametrize("first_key", [None, "secret-of-the-buyer"])
@pytest.mark.parametrize("is_delivered", [True, False])
async def test_a_copied_payment_gets_one_refusal_whatever_it_asks(
    service, runs, first_key, is_delivered
):
    wallet, body = service.wallet(), unique_program()
    payment = keyed(wallet.pay(), first_key) if first_key else wallet.pay()
    if is_delivered:
        await service.execute(body, payment)
    else:
        await abandon(service, runs, wallet.address, body, payment)
        runs.may_go.set()
    claim = await first_claim(service, wallet.address, lambda claim: claim.stored_at)
    copy = copied_from(service, claim.tx)

    answers = [*await guesses(service, body, copy), *await guesses(service, body, keyed(copy))]

    assert answers == [answers[0]] * 4
    assert (answers[0][0], answers[0][1]["code"]) == (409, "key_required")
    assert (runs.started, states(service, wallet.address)) == (1, ["paid"])


@pytest.mark.parametrize("first_key", [None, "secret-of-the-buyer"])
async def test_a_used_voucher_gets_one_refusal_whatever_it_asks(service, runs, first_key):
    payer, body = await Payer.of(service), unique_program()
    await payer.run(unique_program(), deposit=DEPOSIT)
    used = payer.pay()
    await payer.run(body, first_key and keyed({}, first_key))

    answers = [*await guesses(service, body, used), *await guesses(service, body, keyed(used))]

    assert answers == [answers[0]] * 4
    assert (answers[0][0], runs.started) == (402, 2)


async def test_a_used_payment_that_we_never_saw_learns_nothing_of_keys(service):
    wallet, body = service.wallet(), unique_program()
    await service.execute(body, keyed(wallet.pay()))
    elsewhere = wallet.authorize()
    spent = wallet.authorize(nonce=elsewhere.nonce, payee=service.wallet(0).address.lower())
    service.chain.send(spent.calldata())

    answers = await guesses(service, body, keyed(wallet.header(elsewhere)))

    assert answers == [answers[0]] * 2
    assert answers[0][0] == 402


async def test_a_key_that_a_stranger_has_paid_in_is_bought_once_and_only_by_its_wallet(service):
    wallet, body = service.wallet(2 * FIVE_DOLLARS), {"name": "early", "amount": 5}
    authorization = wallet.authorize(FIVE_DOLLARS)
    copy = copied_from(service, service.chain.send(authorization.calldata()))

    async def buy(headers, **changes):
        return await service.http.post("/api/agents", json=body | changes, headers=headers)

    refused = [await buy(keyed(copy), name="the stranger's choice")]
    refused += [await buy(each) for each in (keyed(copy), wallet.header(authorization))]
    bought = await buy(keyed(wallet.pay(FIVE_DOLLARS), "the buyer's"))

    assert {status_and_code(each) for each in refused} == {(409, "key_required")}
    assert (bought.json()["balance"], service.chain.balance(wallet.address)) == (5, FIVE_DOLLARS)
    await buy(wallet.pay(FIVE_DOLLARS), name="another")
    assert service.chain.balance(wallet.address) == 0


async def test_a_payment_that_the_scan_saw_before_its_request_still_buys(service):
    wallet, body = service.wallet(2 * PRICE), unique_program()
    service.chain.send((authorization := wallet.authorize()).calldata())
    assert (len(await differences(service)), states(service, wallet.address)) == (
        1,
        ["unexplained"],
    )

    refused = await service.execute(body, keyed(wallet.header(authorization)))
    served = await service.execute(body, keyed(wallet.pay()))

    assert (status_and_code(refused), served.status_code) == ((409, "key_required"), 200)
    assert (service.chain.balance(wallet.address), await differences(service)) == (PRICE, [])


async def test_a_payment_that_only_collected_is_due_back_if_someone_submits_it(service, runs):
    wallet, body = service.wallet(), unique_program()
    await service.execute(body, keyed(wallet.pay()))
    second = wallet.authorize()
    await service.execute(body, keyed(wallet.header(second)))
    tx = service.chain.send(second.calldata())

    assert await differences(service) == []

    due = claims_of(service, wallet.address)[1]
    assert (due.state, due.amount, due.tx) == ("refund_due", PRICE, tx)


@pytest.mark.parametrize("first_way", ["exact", "channel"])
async def test_one_key_is_one_purchase_whichever_way_the_wallet_pays(service, runs, first_way):
    wallet, body = service.wallet(), unique_program()
    payer = await Payer.of(service, 0, wallet.account)
    ways = {"exact": wallet.pay, "channel": lambda: payer.pay(deposit=DEPOSIT)}
    first = await service.execute(body, keyed(ways.pop(first_way)()))

    again = await service.execute(body, keyed(ways.popitem()[1]()))

    assert (run_of(again), runs.started) == (run_of(first), 1)
    assert states(service, wallet.address) == ["paid", "alias"]


async def test_a_voucher_finishes_a_run_that_an_exact_payment_is_owed(service, runs):
    wallet, body, runs.to_fail = service.wallet(), unique_program(), 1
    payer = await Payer.of(service, 0, wallet.account)
    assert (await service.execute(body, keyed(wallet.pay()))).status_code == 503

    reply = await payer.run(body, keyed({}), deposit=DEPOSIT)

    assert (reply.json()["charged"], payer.charged) == (0.02, 0)


async def test_a_voucher_without_a_key_waits_for_a_run_that_is_owed(service, runs):
    wallet, body = service.wallet(), unique_program()
    payer = await Payer.of(service, 0, wallet.account)
    await abandon(service, runs, wallet.address, body, wallet.pay())

    retry = asyncio.create_task(payer.run(body, deposit=DEPOSIT))
    await eventually(lambda: "alias" in states(service, wallet.address))
    await asyncio.sleep(0.1)  # So that it is decided again, as it is while it waits.
    runs.may_go.set()

    assert ((await retry).status_code, payer.charged, runs.started) == (200, 0, 1)


async def test_a_stock_clients_payment_identifier_is_an_idempotency_key(service, runs):
    wallet, body, client = service.wallet(), unique_program(), x402Client()
    register_exact_evm_client(client, EthAccountSigner(wallet.account))
    name = "pay_0123456789abcdef"

    def identify(context):
        append_payment_identifier_to_extensions(context.payment_required.extensions, name)

    client.on_before_payment_creation(identify)
    async with x402HttpxClient(client, base_url=service.url, trust_env=False, timeout=60) as http:
        first, again, other = [
            await http.post("/api/execute", json=each) for each in (body, body, unique_program())
        ]
    by_header = await service.execute(body, keyed(wallet.pay(), name))

    assert run_of(first) == run_of(again) == run_of(by_header)
    assert (status_and_code(other), runs.started) == ((409, "key_reused"), 1)


@pytest.mark.parametrize("name", ["short", "has spaces in its name", 12345678901234567890])
async def test_a_malformed_payment_identifier_is_refused_free(service, name):
    wallet = service.wallet()
    payment = decoded(wallet.pay()["PAYMENT-SIGNATURE"])
    payment["extensions"] = {"payment-identifier": {"info": {"required": False, "id": name}}}

    reply = await service.execute(unique_program(), {"PAYMENT-SIGNATURE": to_header(payment)})

    assert (status_and_code(reply), states(service, wallet.address)) == (
        (400, "invalid_payload"),
        [],
    )


async def test_a_channels_refund_is_made_once_for_its_key(service):
    payer = await Payer.of(service)
    await payer.run(unique_program(), deposit=DEPOSIT)

    async def refund(amount):
        headers = keyed(payer.pay(payer.charged, is_refund=True, refund_amount=amount))
        return await service.http.get("/api/execute", headers=headers)

    replies = await asyncio.gather(refund(PRICE), refund(PRICE))

    assert [each.json()["amount"] for each in replies] == [str(PRICE)] * 2
    assert status_and_code(await refund(1)) == (409, "key_reused")
    assert payer.on_chain()[0] == DEPOSIT - PRICE
