"""Payments through nodes as providers run them: limited, lagging, early or stuck."""

import asyncio
import re
import time

import pytest
from aiohttp import web

from app.chain import reader
from app.devnet import anvil
from app.health import monitor
from app.payments.ledger import claims
from app.server import application
from harness.nodes import rpc_error, rpc_result, stop_mining
from harness.services import eventually
from harness.wallets import PRICE
from tests.support.ledger import (
    claims_of,
    differences,
    first_claim,
    status_and_code,
    unique_program,
)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 12], ids=["no budget", "budget"])
async def test_eight_wallets_on_a_free_plan_are_all_served_at_eight_requests_each(
    start_service, own_chain, node, monkeypatch, budget
):
    monkeypatch.setattr(claims, "CONFIRM_SECONDS", 4)
    service = await start_service(own_chain, rpc_url=node.url, rpc_per_second=budget)
    wallets = [service.wallet() for _ in range(8)]
    stop_mining(own_chain)
    own_chain.ask("evm_setIntervalMining", 2)
    node.limit_logs(5)
    node.per_second = 15
    node.asked.clear()

    async def buy(wallet):
        return [
            (await service.execute(unique_program(), wallet.pay())).status_code for _ in range(8)
        ]

    assert await asyncio.gather(*map(buy, wallets)) == [[200] * 8] * 8
    await eventually(
        lambda: not any(c.check_at for w in wallets for c in claims_of(service, w.address))
    )

    assert node.asked.total() - node.asked["refused"] <= 8 * 64
    assert service.revenue() == 64 * PRICE


async def test_a_wallet_that_pending_does_not_yet_show_funded_pays(start_service, own_chain, node):
    service = await start_service(own_chain, rpc_url=node.url)

    async def pending_is_behind(params):
        reverted = "execution reverted: ERC20: transfer amount exceeds balance"
        return rpc_error(200, 3, reverted) if params[1] == "pending" else None

    node.before["eth_call"] = pending_is_behind

    assert (await service.execute(unique_program(), service.wallet(PRICE).pay())).status_code == 200


async def test_a_payment_that_became_valid_after_the_latest_block_pays(start_service, own_chain):
    service = await start_service(own_chain)
    wallet = service.wallet(PRICE)
    latest = int(own_chain.ask("eth_getBlockByNumber", "latest", False)["timestamp"], 16)
    await eventually(lambda: time.time() > latest + 2.1)

    reply = await service.execute(unique_program(), wallet.pay(valid_after=latest))

    assert reply.status_code == 200


@pytest.mark.slow
async def test_a_stuck_node_turns_health_red_and_takes_no_payment(
    start_service, own_chain, node, monkeypatch
):
    monkeypatch.setattr(reader, "_HEAD_SECONDS", 0)
    monkeypatch.setattr(application, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(monitor, "REFRESH_SECONDS", 2)
    service = await start_service(own_chain, rpc_url=node.url)
    wallet, block = service.wallet(), own_chain.ask("eth_getBlockByNumber", "latest", False)
    assert anvil.HEARTBEAT_SECONDS * 2 < reader.STALE_SECONDS

    async def stuck(_):
        return rpc_result(block | {"timestamp": hex(int(time.time()) - 100)})

    node.before["eth_getBlockByNumber"] = stuck

    assert (await service.health(503))["checks"]["settlement"] != "ok"
    reply = await service.execute(unique_program(), wallet.pay())
    assert (status_and_code(reply), claims_of(service, wallet.address)) == (
        (503, "cannot_settle"),
        [],
    )
    assert re.search("FAIL +chain: .*stale", (await service.command("doctor")).stdout)
    assert (await service.http.get("/ready")).status_code == 200
    node.before.clear()
    own_chain.catch_up()
    await service.health(200)
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 200


async def test_a_receipt_ahead_of_the_nodes_latest_block_serves_and_the_audit_raises_no_alarm(
    start_service, own_chain, node
):
    service = await start_service(own_chain, rpc_url=node.url)
    wallet = service.wallet(PRICE)
    sealed = own_chain.ask("eth_getBlockByNumber", "latest", False)

    async def before_the_block(params):
        if params and params[0] != "latest":
            return None
        return rpc_result(sealed if params else sealed["number"])

    node.before["eth_getBlockByNumber"] = node.before["eth_blockNumber"] = before_the_block

    assert (await service.execute(unique_program(), wallet.pay())).status_code == 200
    assert await differences(service) == []
    node.before.clear()
    assert await differences(service) == []


async def test_a_node_that_gives_no_logs_still_serves_by_receipts(start_service, own_chain, node):
    service = await start_service(own_chain, rpc_url=node.url)

    async def forbidden(_):
        return web.Response(status=403, text="method not allowed on this plan")

    node.before["eth_getLogs"] = forbidden

    assert (await service.execute(unique_program(), service.wallet().pay())).status_code == 200
    doctor = await service.command("doctor")
    assert re.search("eth_getLogs.*403 method not allowed on this plan", doctor.stdout)


async def test_the_reconciler_finds_late_money_under_a_log_limit(start_service, own_chain, node):
    service = await start_service(own_chain, rpc_url=node.url, settle_seconds=0.3)
    wallet = service.wallet(PRICE)
    authorization = wallet.authorize()
    node.limit_logs(5)
    node.fail("eth_sendRawTransaction")
    assert (
        await service.execute(unique_program(), wallet.header(authorization))
    ).status_code == 503

    own_chain.ask("anvil_mine", 23, 0)
    tx = own_chain.send(authorization.calldata())

    assert (await first_claim(service, wallet.address, lambda claim: claim.tx)).tx == tx
