"""Published clients, as their own manuals set them up, against `tollbox dev` as a process."""

import asyncio
import functools
import json
import os
import subprocess
from types import SimpleNamespace

import httpx
import pytest
from eth_account import Account
from x402 import x402Client
from x402.http import x402HTTPClient
from x402.http.clients import x402HttpxClient
from x402.mechanisms.evm import EthAccountSigner
from x402.mechanisms.evm.exact.register import register_exact_evm_client

from app.devnet.anvil import Anvil, free_port
from harness import facilitator, npm
from harness.services import as_process, eventually
from tests.support.schemas import published

EXAMPLE = published("execute-request")["examples"][0]


async def buy_with_python(wallet, url, body):
    client = x402Client()
    register_exact_evm_client(client, EthAccountSigner(wallet))
    async with x402HttpxClient(client, timeout=120, trust_env=False) as http:
        reply = await http.post(url, json=body)
    assert reply.is_success, reply.text
    receipt = x402HTTPClient(client).get_payment_settle_response(reply.headers.get)
    return reply.json(), receipt.model_dump()


async def buy_with_node(script, wallet, url, body):
    command = [npm.node(), script, url, json.dumps(body)]
    given = os.environ | {"WALLET_KEY": wallet.key.to_0x_hex()}
    done = await asyncio.to_thread(
        subprocess.run, command, env=given, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    return printed["answer"], printed["receipt"]


@pytest.fixture(scope="session")
def scripts():
    return npm.node_modules().parent


@pytest.fixture(
    params=[
        pytest.param(None, id="PyPI x402"),
        pytest.param("fetch-v2.mjs", id="@x402/fetch", marks=pytest.mark.slow),
        pytest.param("fetch-v1.mjs", id="x402-fetch", marks=pytest.mark.slow),
    ]
)
def buy(request):
    if request.param is None:
        return buy_with_python
    return functools.partial(buy_with_node, request.getfixturevalue("scripts") / request.param)


@pytest.fixture(
    scope="module",
    params=["relayer", "facilitator", pytest.param("docker", marks=pytest.mark.docker)],
)
async def dev(request, tmp_path_factory):
    folder, port, payee = tmp_path_factory.mktemp("dev"), free_port(), Account.create().address
    url = f"http://127.0.0.1:{port}"
    with facilitator.running() as theirs, httpx.Client(base_url=url, trust_env=False) as http:
        http.timeout = 120
        given = {"port": port, "data_dir": folder / "data", "pay_to": payee, "pool_mib": 32}
        given |= {
            "facilitator": {"facilitator_url": theirs.url},
            "docker": {"backend": "docker"},
        }.get(request.param, {})
        with as_process(["dev"], given, folder / "log", forked=True):
            chain = Anvil(http.post("/dev/faucet", json={"address": payee}).json()["rpcUrl"], http)
            theirs.settle_on(chain)
            await eventually(lambda: http.get("/health.json").is_success, 120)
            yield SimpleNamespace(
                kind=request.param, url=url, http=http, chain=chain, payee=payee, theirs=theirs
            )


@pytest.fixture
def wallet(dev):
    account = Account.create()
    dev.http.post("/dev/faucet", json={"address": account.address}).raise_for_status()
    return account


async def test_a_stock_client_pays_for_the_advertised_example(dev, buy, wallet):
    before = dev.chain.balance(dev.payee)

    answer, receipt = await buy(wallet, f"{dev.url}/api/execute", EXAMPLE)

    assert (answer["output"], answer["success"]) == ("6\n", True)
    assert dev.chain.balance(dev.payee) - before == 20_000
    assert dev.chain.balance(wallet.address) == 10_000_000 - 20_000
    assert (receipt["success"], receipt["payer"].lower()) == (True, wallet.address.lower())
    mined = dev.chain.ask("eth_getTransactionReceipt", receipt["transaction"])
    assert mined["status"] == "0x1"
    assert (mined["from"] == dev.theirs.address.lower()) == (dev.kind == "facilitator")
    if dev.kind == "docker":
        assert dev.http.get("/health.json").json()["backend"] == "docker"


async def test_a_stock_client_buys_a_key_that_works(dev, buy, wallet):
    before = dev.chain.balance(dev.payee)

    agent, _ = await buy(wallet, f"{dev.url}/api/agents", {"name": "stock"})

    key = {"Authorization": f"Bearer {agent['apiKey']}"}
    result = dev.http.post("/api/execute", json=EXAMPLE, headers=key).json()
    assert (result["output"], result["balance"]) == ("6\n", 0.08)
    assert dev.chain.balance(dev.payee) - before == 100_000
