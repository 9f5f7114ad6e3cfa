"""Whatever a facilitator says, the chain decides."""

import asyncio
import base64
import json

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from eth_abi import encode
from eth_account import Account

from app.chain.reader import Chain
from app.payments.settlers.facilitator_keys import CoinbaseAuth
from app.settings import SettingsError
from harness.services import eventually
from harness.wallets import PRICE, decoded
from tests.support import tokens
from tests.support.ledger import (
    claims_of,
    first_claim,
    keyed,
    persist,
    repeatable,
    states,
    status_and_code,
    unique_program,
)

NO_SUCH_TX = "0x" + "ab" * 32
ED25519 = ed25519.Ed25519PrivateKey.generate()
ED25519_SECRET = base64.b64encode(
    ED25519.private_bytes_raw() + ED25519.public_key().public_bytes_raw()
).decode()


@pytest.fixture(scope="module")
async def service(start_shared_service, own_chain, shared_facilitator, shared_database_url):
    return await start_shared_service(
        own_chain,
        database_url=shared_database_url,
        facilitator_url=shared_facilitator.url,
        settle_seconds=2,
        cdp_key_id="key-1",
        cdp_key_secret=ED25519_SECRET,
    )


def raises(error):
    def answer(_):
        raise error

    return answer


def replies(status, **content):
    return lambda _: httpx.Response(status, **content)


PENDING = {"success": False, "errorReason": "settlement_pending", "transaction": NO_SUCH_TX}
SUCCESS = {"success": True, "transaction": NO_SUCH_TX}
UNCLEAR = {
    "timeout": raises(httpx.ReadTimeout("slow")),
    "dropped": raises(httpx.RemoteProtocolError("closed")),
    "502": replies(502, text="<html>Bad gateway</html>"),
    "internal error": replies(500, json=PENDING | {"errorReason": "unexpected_settle_error"}),
    "pending": replies(500, json=PENDING),
    "garbage": replies(200, content=b"\xff\x00{"),
    "wrong types": replies(200, json={"success": "true", "transaction": 7}),
    "another payer": replies(200, json=SUCCESS | {"payer": "0x" + "12" * 20}),
    "no transfer": replies(200, json=SUCCESS),
}


@pytest.mark.parametrize("answer", UNCLEAR.values(), ids=UNCLEAR)
async def test_an_unclear_answer_is_a_503_until_the_chain_shows_the_money(
    service, facilitator, runs, answer
):
    wallet, body = service.wallet(PRICE), unique_program()
    authorization, facilitator.answer = wallet.authorize(), answer

    unknown = await service.execute(body, wallet.header(authorization))

    assert status_and_code(unknown) == (503, "settlement_unknown")
    assert "retry-after" in unknown.headers
    assert "payment-required" not in unknown.headers
    service.chain.send(authorization.calldata())
    collected = await persist(lambda: service.execute(body, wallet.pay()))
    assert (collected.status_code, runs.started) == (200, 1)
    assert facilitator.nonces == {authorization.nonce}


async def test_retries_during_an_unknown_settlement_settle_only_the_first(
    service, facilitator, runs
):
    wallet, body = service.wallet(3 * PRICE), unique_program()
    facilitator.answer = UNCLEAR["timeout"]

    for _ in range(3):
        assert status_and_code(await service.execute(body, wallet.pay())) == (
            503,
            "settlement_unknown",
        )
    facilitator.answer = facilitator.settles

    assert (await persist(lambda: service.execute(body, wallet.pay()))).status_code == 200
    assert (runs.started, len(facilitator.nonces)) == (1, 1)
    assert service.chain.balance(wallet.address) == 2 * PRICE


async def test_a_transfer_whose_answer_is_lost_is_served_at_once(service, facilitator):
    def settles_and_times_out(authorization):
        facilitator.settles(authorization)
        raise httpx.ReadTimeout("slow")

    facilitator.answer = settles_and_times_out

    assert (await service.execute(unique_program(), service.wallet().pay())).status_code == 200


async def test_a_pending_settlement_is_asked_about_again_in_the_same_words(service, facilitator):
    def pending_at_first(authorization):
        facilitator.answer = facilitator.settles
        return UNCLEAR["pending"](authorization)

    facilitator.answer = pending_at_first

    assert (await service.execute(unique_program(), service.wallet().pay())).status_code == 200

    first, second = facilitator.requests
    assert first.content == second.content


async def test_the_receipt_of_another_payment_does_not_pay(service, facilitator):
    wallet = service.wallet()
    earlier = decoded(
        (await service.execute(unique_program(), wallet.pay())).headers["payment-response"]
    )
    facilitator.says(200, **earlier)

    assert status_and_code(await service.execute(unique_program(), wallet.pay())) == (
        503,
        "settlement_unknown",
    )


@pytest.mark.parametrize("status", [200, 400, 500])
async def test_a_refusal_kills_the_run_and_gives_the_reason(service, facilitator, runs, status):
    wallet = service.wallet(PRICE)
    facilitator.refuses("kyt_risk_detected", status)
    runs.may_go.clear()

    reply = await service.execute(unique_program(), wallet.pay())

    assert (status_and_code(reply), runs.killed) == ((402, "kyt_risk_detected"), 1)
    assert decoded(reply.headers["payment-required"])["accepts"][0]["amount"] == str(PRICE)
    receipt = decoded(reply.headers["payment-response"])
    assert (receipt["success"], receipt["transaction"]) == (False, "")
    assert receipt["errorReason"] == "kyt_risk_detected"


@pytest.mark.parametrize("answer", [UNCLEAR["timeout"], None], ids=["unknown", "refused"])
async def test_a_stream_shows_nothing_before_the_money_is_in(service, facilitator, answer):
    facilitator.refuses()
    facilitator.answer = answer or facilitator.answer
    headers = service.wallet().pay() | {"Accept": "text/event-stream"}

    reply = await service.execute(unique_program() | {"code": "echo unpaid-output"}, headers)

    assert reply.status_code == (503 if answer else 402)
    assert "unpaid-output" not in reply.text


async def test_money_that_lands_after_a_refusal_is_found_and_owed(service, facilitator):
    wallet, body = service.wallet(PRICE), unique_program()
    authorization = wallet.authorize()
    facilitator.refuses()
    assert (await service.execute(body, wallet.header(authorization))).status_code == 402

    tx = service.chain.send(authorization.calldata())
    await first_claim(service, wallet.address, lambda claim: claim.state == "paid")

    collected = await service.execute(body, wallet.pay())
    assert decoded(collected.headers["payment-response"])["transaction"] == tx
    assert (collected.status_code, len(facilitator.requests)) == (200, 1)


async def test_money_that_lands_while_a_refusal_is_retried_is_served(
    service, facilitator, monkeypatch
):
    wallet, body, real = service.wallet(PRICE), unique_program(), Chain.simulate
    facilitator.refuses()
    monkeypatch.setattr("app.payments.exact.settlements._UNKNOWN_PATIENCE", 30)
    assert (await service.execute(body, wallet.pay())).status_code == 402

    def lands_first(chain, authorization):
        service.chain.send(authorization.calldata())
        return real(chain, authorization)

    monkeypatch.setattr(Chain, "simulate", lands_first)

    assert (await service.execute(body, wallet.pay())).status_code == 200


async def test_a_retry_after_a_refusal_is_charged_once(service, facilitator):
    wallet, body = service.wallet(2 * PRICE), unique_program()
    facilitator.refuses()
    assert (await service.execute(body, wallet.pay())).status_code == 402
    facilitator.answer = facilitator.settles

    assert (await persist(lambda: service.execute(body, wallet.pay()))).status_code == 200
    assert (service.chain.balance(wallet.address), len(facilitator.nonces)) == (PRICE, 1)


async def test_an_unknown_payment_that_is_cancelled_frees_its_request_and_key(service, facilitator):
    wallet, body = service.wallet(PRICE), unique_program()
    first, second = wallet.authorize(), keyed(wallet.pay())
    facilitator.answer = UNCLEAR["timeout"]
    for payment in (keyed(wallet.header(first)), second):
        assert (await service.execute(body, payment)).status_code == 503
    facilitator.reset()

    service.chain.send(tokens.cancellation(wallet, first))

    assert (await persist(lambda: service.execute(body, second))).status_code == 200
    assert states(service, wallet.address) == ["void", "paid"]
    assert (await service.execute(body, keyed(wallet.header(first)))).status_code == 402


async def test_a_key_is_issued_only_once_its_money_is_in(service, facilitator):
    wallet, facilitator.answer = service.wallet(100_000), UNCLEAR["timeout"]
    authorization = wallet.authorize(100_000)

    def register(payment):
        return service.http.post("/api/agents", json={"name": "late"}, headers=payment)

    assert status_and_code(await register(wallet.header(authorization))) == (
        503,
        "settlement_unknown",
    )
    assert claims_of(service, wallet.address)[0].stored_at is None
    service.chain.send(authorization.calldata())
    assert (await persist(lambda: register(wallet.pay(100_000)))).json()["balance"] == 0.1


async def test_payments_batched_in_one_transaction_are_each_judged(service, facilitator):
    batcher = tokens.place(
        service.chain,
        "@external\ndef relay(token: address, calls: DynArray[Bytes[512], 4]):\n"
        "    for each: Bytes[512] in calls:\n        raw_call(token, each)\n",
    )
    wallet = service.wallet()
    *batched, left_out = [wallet.authorize() for _ in range(4)]
    calls = [each.calldata() for each in batched]
    batch = tokens.call("relay(address,bytes[])", service.terms.network.usdc, calls)
    facilitator.answer = UNCLEAR["timeout"]
    orders = [(unique_program(), repeatable(wallet.header(each))) for each in (*batched, left_out)]
    await asyncio.gather(*(service.execute(*order) for order in orders))

    tx = service.chain.send(batch, to=batcher)
    facilitator.says(200, success=True, transaction=tx)

    served = await asyncio.gather(*(service.execute(*order) for order in orders))
    assert [reply.status_code for reply in served] == [200, 200, 200, 503]
    assert {claim.tx for claim in claims_of(service, wallet.address)} == {tx, None}


@pytest.mark.parametrize("version", [1, 2])
async def test_it_is_sent_our_own_terms_with_the_bazaar_listing(service, facilitator, version):
    wallet = service.wallet()
    offered = decoded((await service.execute(unique_program())).headers["payment-required"])

    await service.execute(unique_program(), wallet.header(wallet.authorize(), version))

    sent = json.loads(facilitator.requests[0].content)
    assert (
        sent["paymentRequirements"] == sent["paymentPayload"]["accepted"] == offered["accepts"][0]
    )
    assert sent["paymentPayload"]["resource"] == offered["resource"]
    assert sent["paymentPayload"]["extensions"]["bazaar"] == offered["extensions"]["bazaar"]
    token = facilitator.requests[0].headers["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, ED25519.public_key(), ["EdDSA"], audience="cdp_service")
    assert claims["uris"] == [f"POST {facilitator.url.removeprefix('http://')}/settle"]


@pytest.mark.parametrize("vouched_for", [True, False])
async def test_an_undeployed_wallet_pays_only_if_the_facilitator_deploys_it(
    service, facilitator, vouched_for
):
    owner, address = service.wallet(0), Account.create().address
    service.chain.mint(address, PRICE)
    code = service.chain.ask(
        "eth_getCode", tokens.smart_wallet(service.chain, owner.address), "latest"
    )
    wrapped = tokens.resigned(
        owner.authorize(payer=address.lower()),
        lambda inner: (
            encode(["address", "bytes", "bytes"], [address, b"", inner]) + b"\x64\x92" * 16
        ),
    )

    def deploys(authorization):
        service.chain.ask("anvil_setCode", address, code)
        return facilitator.settles(authorization)

    facilitator.verify.respond(json={"isValid": vouched_for})
    facilitator.answer = deploys

    reply = await service.execute(unique_program(), owner.header(wrapped))

    assert (reply.status_code, service.chain.balance(address)) == (
        (200, 0) if vouched_for else (402, PRICE)
    )


async def test_an_unknown_payment_is_void_once_the_chain_is_past_its_expiry(service, facilitator):
    wallet, facilitator.answer = service.wallet(), UNCLEAR["timeout"]
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 503
    now = service.chain.ask("evm_snapshot")

    service.chain.ask("anvil_mine", 2, 130)
    try:
        await eventually(lambda: states(service, wallet.address) == ["void"])
    finally:
        service.chain.ask("evm_revert", now)


P256 = ec.generate_private_key(ec.SECP256R1())
PEM = P256.private_bytes(
    serialization.Encoding.PEM,
    serialization.PrivateFormat.TraditionalOpenSSL,
    serialization.NoEncryption(),
).decode()


@pytest.mark.parametrize(
    ("secret", "key", "algorithm"),
    [
        (ED25519_SECRET, ED25519, "EdDSA"),
        (PEM, P256, "ES256"),
        (PEM.replace("\n", "\\n"), P256, "ES256"),
    ],
    ids=["Ed25519", "PEM", "PEM on one line"],
)
def test_coinbase_gets_a_token_for_the_very_request(secret, key, algorithm):
    unsent = httpx.Request("POST", "https://cdp.example/platform/v2/x402/settle")

    signed = next(CoinbaseAuth("key-1", secret).auth_flow(unsent))

    token = signed.headers["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, key.public_key(), [algorithm], audience="cdp_service", issuer="cdp")
    header = jwt.get_unverified_header(token)
    assert claims["uris"] == ["POST cdp.example/platform/v2/x402/settle"]
    assert (claims["sub"], claims["exp"] - claims["nbf"]) == ("key-1", 120)
    assert (header["kid"], header["typ"], len(header["nonce"])) == ("key-1", "JWT", 16)


@pytest.mark.parametrize("secret", ["c2hvcnQ=", "not base64", "-----BEGIN EC PRIVATE KEY-----"])
def test_a_bad_coinbase_secret_is_named_at_the_start(secret):
    with pytest.raises(SettingsError, match="TOLLBOX_CDP_KEY_SECRET"):
        CoinbaseAuth("key-1", secret)
