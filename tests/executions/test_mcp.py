"""/mcp sells the same paid call as REST. The client is the official one."""

import asyncio
import base64
import json
import subprocess
import sys

import pytest
from eth_account import Account
from mcp import MCPError
from x402 import x402Client
from x402.extensions.bazaar import validate_discovery_extension
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact.register import register_exact_evm_client
from x402.schemas import PaymentRequired

from app.units import MIB
from app.web import streams
from app.web.bodies import LARGE_BODY
from harness.services import program
from harness.wallets import PRICE
from tests.support.faults import runs  # noqa: F401
from tests.support.ledger import (
    as_stored,
    claims_of,
    first_claim,
    hanging_up,
    keyed,
    states,
    unique_program,
)
from tests.support.mcp import connected, execute
from tollbox.contract.runs import ExecuteRequest
from tollbox.contract.x402.offer import Offer

PAYMENT, RECEIPT = "x402/payment", "x402/payment-response"
each_protocol = pytest.mark.parametrize("mode", ["auto", "legacy"])


def paying(wallet, price=PRICE):
    return {PAYMENT: wallet.terms.payment(Offer("", "", price), wallet.authorize(price), 2)}


def message(arguments, meta=None):
    params = {"name": "execute", "arguments": arguments, "_meta": meta or {}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@each_protocol
async def test_the_tool_is_listed_with_the_published_schema_and_its_libraries(service, mode):
    async with connected(service, mode=mode) as client:
        [tool] = (await client.list_tools()).tools
        with pytest.raises(MCPError, match="execute"):
            await client.call_tool("other", {})
    assert tool.name == "execute"
    assert set(tool.input_schema["properties"]) == set(ExecuteRequest.__struct_encode_fields__)
    assert "numpy" in tool.description
    assert "$0.02" in tool.description


@pytest.mark.parametrize("arguments", [{}, program("print(1)")])
async def test_an_unpaid_call_gets_the_terms(service, arguments):
    result = await execute(service, arguments)
    terms = result.structured_content
    assert result.is_error
    assert json.loads(result.content[0].text) == terms
    assert terms["resource"]["url"] == f"{service.settings.url}/mcp"
    assert [(each["amount"], each["payTo"]) for each in terms["accepts"]] == [
        (str(PRICE), service.terms.payee)
    ]
    assert validate_discovery_extension(terms["extensions"]["bazaar"]).valid


@each_protocol
async def test_a_payment_made_by_the_x402_sdk_buys_a_run_and_a_receipt(service, mode):
    wallet, payer, before = service.wallet(), x402Client(), service.revenue()
    register_exact_evm_client(payer, EthAccountSigner(Account.from_key(wallet.account.key)))
    quote = await execute(service, program("print(6 * 7)"), mode=mode)
    payment = await payer.create_payment_payload(PaymentRequired(**quote.structured_content))
    meta = {PAYMENT: payment.model_dump(by_alias=True)}
    result = await execute(service, program("print(6 * 7)"), meta, mode=mode)
    assert not result.is_error
    assert result.structured_content["output"] == json.loads(result.content[0].text)["output"]
    assert result.structured_content["output"] == "42\n"
    assert result.meta[RECEIPT] == {
        "success": True,
        "transaction": claims_of(service, wallet.address)[0].tx,
        "network": "eip155:84532",
        "payer": wallet.address,
    }
    assert service.revenue() - before == PRICE


async def test_a_key_pays_from_credit_until_it_is_empty(service):
    _, key = await service.agent(funds=PRICE + 1)
    first, second = [await execute(service, program("print(1)"), headers=key) for _ in range(2)]
    assert first.structured_content["balance"] == 0.000001
    assert RECEIPT not in (first.meta or {})
    assert (second.is_error, second.structured_content["error"]) == (True, "insufficient_credit")
    assert "/api/agents/topup" in second.content[1].text


async def test_each_tier_is_sold_at_its_own_price(start_service):
    service = await start_service(prices="premium=0.05")
    job, wallet = program("print(1)", tier="premium"), service.wallet()
    short = await execute(service, job, paying(wallet))
    assert (short.is_error, short.structured_content["accepts"][0]["amount"]) == (True, "50000")
    assert not (await execute(service, job, paying(wallet, 50_000))).is_error
    assert service.revenue() == 50_000


async def test_a_replayed_payment_gets_its_result_again_and_nothing_else(service):
    wallet, job = service.wallet(), unique_program()
    payment = paying(wallet) | {"tollbox/idempotency-key": "mine"}
    first, again = [await execute(service, job, payment) for _ in range(2)]
    other = await execute(service, unique_program(), payment)
    assert as_stored(again.structured_content) == first.structured_content
    assert again.meta[RECEIPT] == first.meta[RECEIPT]
    assert (other.is_error, other.structured_content["code"]) == (True, "payment_reused")
    assert states(service, wallet.address) == ["paid"]


async def test_an_idempotency_key_holds_in_a_header_in_a_call_and_across_rest_and_mcp(service):
    agent, key = await service.agent()
    job = unique_program()
    first = (await service.execute(job, keyed(key, "job-1"))).json()
    by_header = await execute(service, job, headers=keyed(key, "job-1"))
    by_call = await execute(service, job, {"tollbox/idempotency-key": "job-1"}, key)
    assert by_header.structured_content == by_call.structured_content
    assert as_stored(by_call.structured_content) == as_stored(first) | {"images": []}
    assert states(service, agent).count("paid") == 1


async def test_a_new_payment_after_a_delivered_result_is_a_new_purchase(service):
    wallet, job = service.wallet(), unique_program()
    first, second = [await execute(service, job, paying(wallet)) for _ in range(2)]
    assert first.structured_content["output"] != second.structured_content["output"]
    assert states(service, wallet.address) == ["paid", "paid"]


async def test_a_result_whose_caller_hung_up_is_handed_to_the_next_payment(service, runs):  # noqa: F811
    wallet, job, before = service.wallet(), unique_program(), service.revenue()
    runs.may_go.clear()
    async with hanging_up(service, message(job, paying(wallet)), {}, "/mcp"):
        await first_claim(service, wallet.address, lambda claim: claim.state == "paid")
    await first_claim(service, wallet.address, lambda claim: claim.attended_by is None)
    runs.may_go.set()
    claim = await first_claim(service, wallet.address, lambda claim: claim.stored_at)
    result = await execute(service, job, paying(wallet))
    assert result.structured_content["executionId"] == f"exec_{claim.id}"
    assert (runs.started, service.revenue() - before) == (1, PRICE)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({}, "invalid_request"),
        (program("print(1)", "cobol"), "invalid_request"),
        (program("print(1)", timeoutSecs=11), "invalid_request"),
        (program("#" * (MIB + 1)), "too_large"),
    ],
    ids=["none", "language", "time", "size"],
)
async def test_bad_arguments_cost_nothing(service, arguments, code):
    wallet = service.wallet()
    result = await execute(service, arguments, paying(wallet))
    assert (result.is_error, result.structured_content["code"]) == (True, code)
    assert states(service, wallet.address) == []


async def test_a_bad_payment_or_key_runs_nothing(service, runs):  # noqa: F811
    malformed = await execute(service, unique_program(), {PAYMENT: "money"})
    unfunded = await execute(service, unique_program(), paying(service.wallet(0)))
    unknown = await execute(
        service, unique_program(), headers={"Authorization": "Bearer tb_unknown"}
    )
    assert malformed.structured_content["code"] == "invalid_payload"
    assert unfunded.structured_content["error"] == "insufficient_funds"
    assert unknown.structured_content["code"] == "invalid_key"
    assert runs.started == 0


async def test_a_program_that_fails_is_a_result_and_not_an_error(service):
    result = await execute(service, program("1 / 0"), paying(service.wallet()))
    assert (result.is_error, result.structured_content["success"]) == (False, False)
    assert "ZeroDivisionError" in result.content[0].text


async def test_a_figure_comes_back_as_an_image_and_other_files_as_files(service):
    code = (
        "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nplt.show()\n"
        "open('out/fake.png', 'wb').write(bytes([255, 0]))"
    )
    result = await execute(service, program(code, tier="premium"), paying(service.wallet()))
    text, image = result.content
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(b"\x89PNG")
    assert image.data not in text.text
    assert result.structured_content["images"] == ["out/figure-1.png"]
    assert [file["path"] for file in result.structured_content["files"]] == ["out/fake.png"]


async def test_files_may_be_as_large_as_over_rest(service):
    content = base64.b64encode(bytes(16 * MIB)).decode()
    files = [{"path": "data", "content": content, "encoding": "base64"}]
    job = program("wc -c < data", "bash", "standard", files=files)
    result = await execute(service, job, paying(service.wallet()))
    assert result.structured_content["output"] == f"{16 * MIB}\n"


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [(b"{", 400, -32700), (b"{}", 400, -32600), (bytes(LARGE_BODY + 1), 413, -32600)],
    ids=["broken", "empty", "too large"],
)
async def test_what_is_no_message_gets_a_json_rpc_error(service, body, status, code):
    reply = await service.http.post("/mcp", content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


async def test_there_is_no_stream_to_hold_open(service):
    assert (await service.http.get("/mcp")).status_code == 405
    async with connected(service) as client, asyncio.timeout(60):
        with pytest.raises(MCPError):
            await client.listen(tools_list_changed=True).__aenter__()


async def test_the_connection_is_kept_alive_through_a_run(service, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.05)
    reply = await service.http.post(
        "/mcp", json=message(unique_program(0.5), paying(service.wallet()))
    )
    assert reply.content.startswith(b"\n")
    assert reply.json()["result"]["structuredContent"]["success"]


@pytest.mark.slow
async def test_a_program_may_outlast_the_clients_read_timeout(service):
    job = program("sleep 35; echo done", "bash", "standard", timeoutSecs=60)
    result = await execute(service, job, paying(service.wallet()))
    assert result.structured_content["output"] == "done\n"


@pytest.mark.slow
def test_a_server_does_not_load_the_sdk_until_it_is_asked():
    code = "import sys, app.server.application; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
