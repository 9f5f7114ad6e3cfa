"""How many requests a payment costs, on a node like a free plan's."""

import asyncio
import time

from app.payments.ledger.claims import CONFIRM_SECONDS
from bench.speed import programs
from bench.speed.rows import Row
from harness.nodes import proxy_node, stop_mining


async def node_requests(environment):
    wallets, calls = environment.size(8, 2), environment.size(10, 1)
    with environment.new_chain() as chain:
        async with (
            proxy_node(chain) as node,
            environment.new_server(chain, rpc_url=node.url) as server,
        ):
            callers = [server.x402(programs.python) for _ in range(wallets)]
            stop_mining(chain)
            chain.ask("evm_setIntervalMining", 2)
            node.limit_logs(5)
            node.per_second, started = 15, time.monotonic()
            node.asked.clear()

            async def in_a_loop(call):
                for _ in range(calls):
                    await call()

            await asyncio.gather(*map(in_a_loop, callers))
            rate = wallets * calls / (time.monotonic() - started)
            await asyncio.sleep(environment.size(CONFIRM_SECONDS + 3, 0))
            each = (node.asked.total() - node.asked["refused"]) / (wallets * calls)
    where = f"{wallets} wallets, 2 s blocks, a node that allows 15 a second"
    yield Row(f"Requests for a payment: {where}", "requests", each, at_most=8)
    yield Row(f"Payments served: {where}", "a second", rate)
