"""Coinbase's and PayAI's facilitators, as their own documents describe them."""

import base64
import re

import httpx
import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from structlog.testing import capture_logs

from app.devnet.anvil import NETWORK, free_port
from app.payments.settlers.facilitator_keys import CoinbaseAuth
from app.server import application, wiring
from app.settings import SettingsError, read_settings
from harness.services import Service, on_chain, variables
from harness.wallets import PRICE
from tests.support.ledger import claims_of, persist, status_and_code, unique_program

KEY = ed25519.Ed25519PrivateKey.generate()
DER = base64.b64encode(
    KEY.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
).decode()
RAW = base64.b64encode(KEY.private_bytes_raw() + KEY.public_key().public_bytes_raw()).decode()


@pytest.fixture(scope="module")
async def service(start_shared_service, own_chain, shared_facilitator):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(application, "RETRY_SECONDS", 0.2)
        return await start_shared_service(own_chain, facilitator_url=shared_facilitator.url)


@pytest.mark.parametrize(
    "answer",
    [
        {"errorReason": "settle_exact_evm_transaction_confirmation_timed_out"},
        {"errorReason": "settle_exact_node_failure"},
        {"errorReason": "invalid_exact_evm_failed_to_get_receipt"},
        {"errorReason": "unknown_error"},
        {"errorReason": "a_reason_of_next_year"},
        {"errorReason": "insufficient_funds", "transaction": "0x" + "ab" * 32},
    ],
    ids=lambda answer: answer["errorReason"],
)
async def test_a_reason_that_may_follow_a_broadcast_is_never_a_402(service, facilitator, answer):
    wallet, body = service.wallet(2 * PRICE), unique_program()
    authorization = wallet.authorize()
    facilitator.says(400, success=False, **answer)

    with capture_logs() as logs:
        reply = await service.execute(body, wallet.header(authorization))

    assert status_and_code(reply) == (503, "settlement_unknown")
    assert answer["errorReason"] in str(logs)
    service.chain.send(authorization.calldata())
    assert (await persist(lambda: service.execute(body, wallet.pay()))).status_code == 200
    assert service.chain.balance(wallet.address) == PRICE


async def test_a_refused_account_stops_sales_with_the_reason_until_it_is_mended(
    service, facilitator
):
    first, second, body = service.wallet(), service.wallet(), unique_program()
    facilitator.says(402, errorType="payment_method_required", errorMessage="Add a card.")

    with capture_logs() as logs:
        replies = [await service.execute(body, wallet.pay()) for wallet in (first, second)]

    public = [*(reply.text for reply in replies), await service.health(503)]
    assert ["payment_method_required" in str(each) for each in (logs, public)] == [True, False]
    assert list(map(status_and_code, replies)) == [(503, "cannot_settle")] * 2
    assert claims_of(service, second.address) == []
    facilitator.refuses("invalid_exact_evm_payload_authorization_valid_before", 400)
    await service.health(200)
    facilitator.reset()
    assert (await service.execute(body, first.pay())).status_code == 200
    assert service.chain.balance(first.address) == 10_000_000 - PRICE


@pytest.mark.slow
async def test_doctor_gives_the_reason_before_any_sale_has_failed(chain, tmp_path, isolation):
    async def answer(request):
        if request.path == "/supported":
            return web.json_response({"kinds": [{"scheme": "exact", "network": NETWORK.caip2}]})
        return web.json_response({"errorType": "payment_method_required"}, status=402)

    async with RawTestServer(answer, host="127.0.0.1") as remote:
        service = Service(
            chain, on_chain(chain, tmp_path, facilitator_url=str(remote.make_url("")))
        )
        async with service.http:
            doctor = await service.command("doctor")

    assert re.search("FAIL  settlement: .*payment_method_required", doctor.stdout)


async def test_a_facilitator_that_is_down_is_offered_no_payment(start_service):
    service = await start_service(facilitator_url=f"http://127.0.0.1:{free_port()}")
    wallet = service.wallet()

    assert status_and_code(await service.execute(unique_program(), wallet.pay())) == (
        503,
        "cannot_settle",
    )
    assert claims_of(service, wallet.address) == []


@pytest.mark.parametrize(
    ("settings", "setting"),
    [
        ({"cdp_key_id": "k", "cdp_key_secret": RAW, "prices": "basic=0.0009"}, "PRICES"),
        (
            {"facilitator_url": "https://api.cdp.coinbase.com/x", "workspace_prices": "0.0001"},
            "WORKSPACE_PRICES",
        ),
    ],
)
def test_a_price_that_coinbase_refuses_stops_the_start(settings, setting):
    given = {"pay_to": "0x" + "12" * 20, "facilitator_url": "http://127.0.0.1:1"}
    assert wiring.settler(read_settings(variables(**given, prices="0.0001")), None, None)

    with pytest.raises(SettingsError, match=f"TOLLBOX_{setting}.*0.001"):
        wiring.settler(read_settings(variables(**given | settings)), None, None)


@pytest.mark.parametrize("secret", [DER, f"payai_sk_{DER}"], ids=["bare", "as shown"])
def test_payai_gets_a_token_signed_with_its_key(secret):
    signed = next(CoinbaseAuth("key-1", secret).auth_flow(httpx.Request("POST", "http://x/settle")))

    token = signed.headers["authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, KEY.public_key(), ["EdDSA"], issuer="payai-merchant")
    assert (claims.keys(), claims["sub"]) == ({"sub", "iss", "iat", "exp", "jti"}, "key-1")
