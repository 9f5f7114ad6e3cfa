"""The request budget, and what becomes of a node's refusals."""

import asyncio

import pytest
from aiohttp import web

from app.chain.pacing import Pacer
from app.chain.reader import Chain
from app.chain.rpc import ChainError, RateLimitError
from app.devnet.anvil import NETWORK
from harness.nodes import rpc_error


async def test_within_its_budget_it_is_never_refused(node):
    node.per_second = 15
    async with Chain(node.url, NETWORK, per_second=7) as chain:
        await asyncio.gather(*(chain.number("eth_chainId") for _ in range(20)))

    assert node.asked == {"eth_chainId": 20}


async def test_with_no_budget_it_slows_down_when_told_and_every_request_is_answered(node):
    node.per_second = 15
    async with Chain(node.url, NETWORK) as chain:

        async def ask_ten_times():
            return [await chain.number("eth_chainId") for _ in range(10)]

        answers = await asyncio.gather(*(ask_ten_times() for _ in range(4)))

    assert answers == [[NETWORK.chain_id] * 10] * 4
    assert 1 <= node.asked["refused"] <= 8


async def test_an_urgent_request_passes_those_that_wait():
    pacer, order = Pacer(4), []

    async def send(name):
        await pacer.wait(urgent=name == "send")
        order.append(name)

    await asyncio.gather(*map(send, [*"1234567", "send"]))

    assert order == [*"12345", "send", *"67"]


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (
            lambda: rpc_error(429, 429, "exceeded its compute units"),
            RateLimitError,
            "compute units",
        ),
        (lambda: rpc_error(200, -32007, "15/second limit"), RateLimitError, "15/second limit"),
        (
            lambda: web.Response(status=401, text="bad key hunter2hunter2"),
            ChainError,
            "401 bad key",
        ),
        (lambda: rpc_error(200, -1, f"no\ntx 0x{'ab' * 200} here"), ChainError, "no tx 0x here"),
    ],
)
async def test_an_error_has_the_nodes_own_words_and_no_key(node, answer, kind, words):
    async def hook(_):
        return answer()

    node.before["eth_chainId"] = hook
    async with Chain(f"{node.url}/v2/hunter2hunter2", NETWORK, patience=0.2) as chain:
        with pytest.raises(kind, match=words) as failed:
            await chain.number("eth_chainId")

    assert "hunter2" not in str(failed.value)
