import asyncio

from app.chain.reader import Chain
from app.devnet.anvil import NETWORK


async def test_cancelled_questions_leave_the_next_one_answered(chain):
    async with Chain(chain.url, NETWORK) as node:
        for turns in range(200):
            asking = [asyncio.create_task(node.number("eth_chainId")) for _ in range(8)]
            for _ in range(1 + turns % 5):
                await asyncio.sleep(0)
            for task in asking:
                task.cancel()
            await asyncio.wait(asking)

            assert await asyncio.wait_for(node.number("eth_chainId"), 20) == NETWORK.chain_id
