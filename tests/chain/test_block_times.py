"""Margins are in seconds, however fast the blocks come."""

import time

import pytest
from sqlalchemy import select

from app.accounting.scan import Scan
from app.chain.reader import Chain
from app.devnet.anvil import NETWORK
from app.store.db import Database
from app.store.tables import checkpoints
from harness.nodes import rpc_result

HEIGHT = 1_000_000


@pytest.fixture(params=[0.2, 2, 12])
def block_seconds(request, node):
    now = int(time.time())

    async def block(params):
        number = HEIGHT if params[0] == "latest" else int(params[0], 16)
        at = int(now - (HEIGHT - number) * request.param)
        return rpc_result({"number": hex(number), "timestamp": hex(at), "hash": hex(number)})

    async def no_logs(_):
        return rpc_result([])

    node.before |= {"eth_getBlockByNumber": block, "eth_getLogs": no_logs}
    return request.param


async def test_a_search_for_a_payment_starts_twenty_seconds_back(node, block_seconds):
    async with Chain(node.url, NETWORK) as chain:
        starts = [await chain.scan_start() for _ in range(20)]

    assert all(19 < (HEIGHT - start) * block_seconds < 40 for start in starts)
    assert node.asked["eth_getBlockByNumber"] < 10


async def test_the_audit_keeps_no_block_that_a_reorg_may_replace(node, block_seconds, tmp_path):
    with Database(None, tmp_path) as database:
        async with Chain(node.url, NETWORK) as chain:
            await Scan(database, chain, "0x" + "11" * 20, print).transfers(HEIGHT)
        [(kept,)] = await database.rows(select(checkpoints.c.block))

    assert 19 < (HEIGHT - kept) * block_seconds < 40
