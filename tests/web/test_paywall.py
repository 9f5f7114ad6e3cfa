"""The 402, the receipts and the headers, as clients, browsers and caches need them."""

import base64
import time

import pytest

from app.devnet.anvil import NETWORK
from harness.wallets import PRICE, decoded
from tests.support.ledger import claims_of, unique_program
from tollbox.contract.x402.offer import Offer

PUBLIC = "https://box.example"
ORIGIN = {"Origin": "https://app.example"}


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(public_url=PUBLIC, prices="premium=0.05")


async def test_one_402_speaks_both_versions(service):
    reply = await service.execute(unique_program())

    header = reply.headers["payment-required"]
    old, new = reply.json(), decoded(header)
    shared = {"scheme": "exact", "asset": NETWORK.usdc, "payTo": service.terms.payee}
    shared |= {"maxTimeoutSeconds": 430, "extra": {"name": "USDC", "version": "2"}}
    about = {"description": new["resource"]["description"], "mimeType": "application/json"}
    about |= {"resource": f"{PUBLIC}/api/execute", "maxAmountRequired": "20000"}
    assert (reply.status_code, old["x402Version"], new["x402Version"]) == (402, 1, 2)
    assert old["accepts"] == [shared | about | {"network": "base-sepolia"}]
    assert new["accepts"] == [shared | {"network": "eip155:84532", "amount": "20000"}]
    assert base64.b64encode(base64.b64decode(header, validate=True)).decode() == header
    assert len(header) < 4096


async def test_a_tier_is_sold_only_at_its_own_price(service):
    reply = await service.execute(
        unique_program() | {"tier": "premium"}, service.wallet().pay(PRICE)
    )

    assert (reply.status_code, reply.json()["accepts"][0]["maxAmountRequired"]) == (402, "50000")


async def test_the_resource_is_the_public_url_whatever_a_request_says(service):
    headers = {"Host": "other.example", "X-Forwarded-Proto": "http"}

    reply = await service.execute(unique_program(), headers)

    assert decoded(reply.headers["payment-required"])["resource"]["url"] == f"{PUBLIC}/api/execute"


@pytest.mark.parametrize("version", [1, 2])
async def test_either_version_gets_both_receipts(service, version):
    wallet = service.wallet()

    reply = await service.execute(unique_program(), wallet.header(wallet.authorize(), version))

    [claim] = claims_of(service, wallet.address)
    receipt = {"success": True, "transaction": claim.tx, "payer": wallet.address}
    assert decoded(reply.headers["x-payment-response"]) == receipt | {"network": "base-sepolia"}
    assert decoded(reply.headers["payment-response"]) == receipt | {"network": "eip155:84532"}
    assert service.chain.ask("eth_getTransactionReceipt", claim.tx)["status"] == "0x1"


async def test_every_answer_is_open_to_browsers_and_closed_to_caches(service):
    wallet = service.wallet()
    paid = wallet.pay()
    sent = [({}, 402), (wallet.pay(1), 402), ({"X-PAYMENT": "?"}, 400), (paid, 200), (paid, 409)]

    for headers, status in sent:
        reply = await service.execute(unique_program(), headers | ORIGIN)

        exposed = reply.headers["access-control-expose-headers"].lower().split(", ")
        assert (reply.status_code, reply.headers["cache-control"]) == (status, "no-store")
        assert reply.headers["access-control-allow-origin"] in ("*", ORIGIN["Origin"])
        assert {"payment-required", "payment-response", "x-payment-response"} <= set(exposed)


async def test_a_preflight_is_free_and_allows_what_stock_clients_send(service):
    wanted = {"content-type", "payment-signature", "x-payment", "access-control-expose-headers"}
    wanted |= {"idempotency-key", "authorization"}
    asking = {"Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = ",".join(wanted)

    reply = await service.http.options("/api/execute", headers=ORIGIN | asking)

    assert reply.status_code == 204
    assert wanted <= set(reply.headers["access-control-allow-headers"].lower().split(", "))


async def test_get_quotes_and_never_charges(service):
    wallet = service.wallet()

    for path in ("/api/execute", "/api/agents"):
        assert (await service.http.get(path, headers=wallet.pay())).status_code == 402

    assert claims_of(service, wallet.address) == []


@pytest.mark.parametrize(
    "path",
    [
        "/api/execute/",
        "/api/execute%5C",
        "/api/%65xecute",
        "/api//execute",
        "/api/execute%",
        "/API",
    ],
)
async def test_no_spelling_of_the_path_gets_past_the_paywall(service, runs, path):
    reply = await service.http.post(path, json=unique_program())

    assert reply.status_code in (402, 404, 405)
    assert runs.started == 0


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
@pytest.mark.parametrize("code", ["echo fine", "exit 3", "if ("])
async def test_every_way_of_delivering_settles(service, accept, code):
    wallet = service.wallet(PRICE)

    reply = await service.execute(
        unique_program() | {"code": code}, wallet.pay() | {"Accept": accept}
    )

    assert (reply.status_code, service.chain.balance(wallet.address)) == (200, 0)


@pytest.mark.parametrize("age", [600, 3])
async def test_a_recent_valid_after_is_accepted_though_the_last_block_is_older(service, age):
    payment = service.wallet().pay(valid_after=int(time.time()) - age)

    assert (await service.execute(unique_program(), payment)).status_code == 200


def test_a_description_that_coinbase_would_refuse_cannot_be_offered():
    assert Offer(PUBLIC, "x" * 500, PRICE).price == PRICE
    with pytest.raises(ValueError, match="500"):
        Offer(PUBLIC, "x" * 501, PRICE)
