"""Published x402 clients pay by channel, on a chain with a block every two seconds."""

import asyncio
import json
import os
import subprocess

import pytest
from eth_account import Account
from x402.http.clients import x402HttpxClient

from harness import facilitator, npm
from harness.channels import FUNDS, stock_client, stock_refund, units
from harness.nodes import stop_mining
from harness.services import eventually, program
from tests.support.ledger import differences

pytestmark = pytest.mark.slow
CALLS = 100


async def with_python(service, account):
    charges = []
    for half in (range(CALLS // 2), range(CALLS // 2, CALLS)):  # It restarts between them.
        client, scheme = stock_client(account, service.chain)
        async with x402HttpxClient(client, timeout=60, trust_env=False) as http:
            for number in half:
                body = program(f"echo {number}", "bash")
                answer = (await http.post(f"{service.url}/api/execute", json=body)).json()
                assert answer.get("output") == f"{number}\n", answer
                charges.append(answer["charged"])
    assert (await asyncio.to_thread(stock_refund, scheme, service.url)).success
    return charges


async def with_node(service, account):
    script, url = npm.node_modules().parent / "channel.mjs", f"{service.url}/api/execute"
    done = await asyncio.to_thread(
        subprocess.run,
        [npm.node(), script, url, service.chain.url, str(CALLS)],
        env=os.environ | {"WALLET_KEY": account.key.to_0x_hex()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("settler", ["relayer", "facilitator"])
async def test_each_opens_a_channel_makes_100_calls_and_gets_the_rest_back(
    start_service, own_chain, settler
):
    accounts = [Account.create(), Account.create()]
    for account in accounts:
        own_chain.mint(account.address, FUNDS)
    with facilitator.running() as theirs:
        theirs.settle_on(own_chain)
        url = theirs.url if settler == "facilitator" else None
        service = await start_service(own_chain, metered=True, facilitator_url=url)
        stop_mining(own_chain)
        own_chain.ask("evm_setIntervalMining", 2)

        paid = []
        for buy, account in zip((with_python, with_node), accounts, strict=True):
            charges = await buy(service, account)
            paid.append(sum(map(units, charges)))
            assert (len(charges), own_chain.balance(account.address)) == (CALLS, FUNDS - paid[-1])

        await eventually(lambda: service.revenue() == sum(paid))
        assert await differences(service) == []
