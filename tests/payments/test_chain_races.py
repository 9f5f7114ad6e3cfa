"""What can happen on the chain between a check and a settlement, and after it."""

import asyncio

import pytest
from aiohttp import web
from eth_account import Account

from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.payments.ledger import claims
from harness.services import eventually
from harness.wallets import PRICE, decoded
from tests.support import tokens
from tests.support.ledger import (
    abandon,
    claims_of,
    differences,
    first_claim,
    persist,
    run_of,
    states,
    status_and_code,
    unique_program,
)
from tests.support.messages import names
from tollbox.contract.x402.networks import NETWORKS
from tollbox.contract.x402.usdc import TRANSFER

SEND = "eth_sendRawTransaction"


@pytest.fixture(scope="module")
async def service(start_shared_service, own_chain, shared_node, shared_database_url):
    return await start_shared_service(
        own_chain, rpc_url=shared_node.url, database_url=shared_database_url
    )


async def test_a_front_runner_pays_us_and_the_call_is_served(service, node):
    wallet, theirs = service.wallet(PRICE), []
    authorization = wallet.authorize()
    node.once_before(SEND, lambda: theirs.append(service.chain.send(authorization.calldata())))

    reply = await service.execute(unique_program(), wallet.header(authorization))

    assert reply.status_code == 200
    assert [decoded(reply.headers["payment-response"])["transaction"]] == theirs


def cancel(chain, wallet, authorization):
    chain.send(tokens.cancellation(wallet, authorization))


def divert(chain, wallet, authorization):
    elsewhere = Account.create().address.lower()
    chain.send(wallet.authorize(nonce=authorization.nonce, payee=elsewhere).calldata())


def pay_nothing(chain, wallet, authorization):
    chain.send(wallet.authorize(0, nonce=authorization.nonce).calldata())


def drain(chain, wallet, _):
    tokens.drain(chain, wallet.address)


@pytest.mark.parametrize(
    ("invalidate", "state"),
    [(cancel, "void"), (divert, "void"), (pay_nothing, "void"), (drain, "refused")],
)
async def test_a_payment_invalidated_at_the_last_moment_gets_no_output(
    service, node, runs, invalidate, state
):
    wallet, before = service.wallet(), service.revenue()
    authorization = wallet.authorize()
    node.once_before(SEND, lambda: invalidate(service.chain, wallet, authorization))
    runs.may_go.clear()

    reply = await service.execute(unique_program(), wallet.header(authorization))

    assert (reply.status_code, runs.killed, service.revenue()) == (402, 1, before)
    assert decoded(reply.headers["payment-response"])["success"] is False
    assert states(service, wallet.address) == [state]


@pytest.mark.parametrize("unknown_to", ["eth_call", "eth_getBlockByNumber"])
async def test_a_silent_node_is_a_503_that_charges_nothing(
    service, node, runs, monkeypatch, unknown_to
):
    monkeypatch.setattr("app.chain.reader._HEAD_SECONDS", 0)
    wallet = service.wallet()
    node.fail(unknown_to)

    reply = await service.execute(unique_program(), wallet.pay())

    assert status_and_code(reply) == (503, "chain_unreachable")
    assert (runs.started, claims_of(service, wallet.address)) == (0, [])


async def test_a_payment_that_another_call_settles_while_it_is_checked_is_not_refused(
    service, node
):
    """Both calls find no claim; by the time that the second reads its funds, they are gone."""
    wallet, body = service.wallet(PRICE), unique_program()
    key, arrived, may_go = {"Idempotency-Key": "k"}, asyncio.Event(), asyncio.Event()

    async def hold(params):
        if slow.nonce[2:] in params[0]["data"] and not may_go.is_set():
            arrived.set()
            await may_go.wait()

    slow, node.before["eth_call"] = wallet.authorize(), hold
    second = asyncio.create_task(service.execute(body, wallet.header(slow) | key))
    await arrived.wait()
    first = await service.execute(body, wallet.pay() | key)
    may_go.set()

    assert run_of(await second) == run_of(first)


@pytest.fixture
def reorg(service, node, monkeypatch):
    """Drops the last block, before the service can look at its payment a second time."""
    monkeypatch.setattr(claims, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr("app.payments.exact.exact_payment.WATCH_SECONDS", 60)
    done = asyncio.Event()

    async def hold(_):
        if node.asked[SEND] and any(claim.tx for claim in claims_of(service, drop.wallet.address)):
            await done.wait()

    def drop(claim, then=lambda: None):
        receipt = service.chain.ask("eth_getTransactionReceipt", claim.tx)
        depth = int(service.chain.ask("eth_blockNumber"), 16) - int(receipt["blockNumber"], 16) + 1
        service.chain.ask("anvil_reorg", depth, [])
        assert service.chain.balance(drop.wallet.address) > 0
        then()
        done.set()

    drop.wallet, node.before["eth_getTransactionReceipt"] = service.wallet(PRICE), hold
    yield drop
    done.set()


async def test_a_payment_that_a_reorg_drops_is_settled_again(service, reorg):
    wallet, before = reorg.wallet, service.revenue()
    assert (await service.execute(unique_program(), wallet.pay())).status_code == 200

    reorg(await first_claim(service, wallet.address, lambda claim: claim.delivered_at))

    await eventually(lambda: service.revenue() == before + PRICE)
    await first_claim(service, wallet.address, lambda claim: claim.tx and claim.check_at is None)


async def test_a_reorg_before_delivery_is_settled_again_too(service, reorg, runs):
    """Credit, or streamed output, may have been handed over though no answer was."""
    wallet, body, before = reorg.wallet, unique_program(), service.revenue()
    await abandon(service, runs, wallet.address, body, wallet.pay())
    runs.may_go.set()

    reorg(await first_claim(service, wallet.address, lambda claim: claim.stored_at))

    await first_claim(service, wallet.address, lambda claim: claim.tx and claim.check_at is None)
    assert (await persist(lambda: service.execute(body, wallet.pay()))).status_code == 200
    assert (runs.started, service.revenue()) == (1, before + PRICE)


async def test_a_reorg_and_then_a_cancellation_is_recorded_as_a_loss(service, reorg):
    wallet = reorg.wallet
    authorization = wallet.authorize()
    await service.execute(unique_program(), wallet.header(authorization))
    claim = await first_claim(service, wallet.address, lambda claim: claim.delivered_at)

    reorg(claim, then=lambda: cancel(service.chain, wallet, authorization))

    await eventually(lambda: states(service, wallet.address) == ["lost"])
    [difference] = await differences(service)
    assert names(difference, f"{claim.id} lost")


async def test_a_scan_halves_its_range_until_the_node_takes_it(service, node):
    first = int(service.chain.ask("eth_blockNumber"), 16) + 1
    for amount in range(1, 41):
        service.chain.mint(Account.create().address, amount)
    last = int(service.chain.ask("eth_blockNumber"), 16)

    async def ten_blocks_at_most(params):
        if int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) >= 10:
            return web.json_response({"error": {"code": -32614, "message": "range"}}, status=413)
        return None

    node.before["eth_getLogs"] = ten_blocks_at_most
    async with Chain(node.url, service.terms.network) as chain:
        amounts = [int(log["data"], 16) async for log in chain.logs([TRANSFER], first, last)]
        assert [amount for amount in amounts if amount != PRICE] == list(range(1, 41))
        node.fail("eth_getLogs")
        with pytest.raises(ChainError):
            await anext(chain.logs([TRANSFER], first, last))


async def test_a_node_of_another_chain_is_not_believed(own_chain):
    async with Chain(own_chain.url, NETWORKS["base"]) as chain:
        with pytest.raises(ChainError, match="84532"):
            await chain.balance("0x" + "12" * 20)
