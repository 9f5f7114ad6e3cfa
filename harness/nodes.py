"""Control of a chain's mining, and an RPC node that can be made to fail."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from app.devnet import anvil


def stop_mining(chain):
    """Both settings are needed: the local chain also mines on a timer."""
    chain.ask("evm_setAutomine", False)
    chain.ask("evm_setIntervalMining", 0)


def resume_mining(chain):
    chain.ask("evm_setAutomine", True)
    chain.catch_up()


def rpc_error(status, code, message):
    error = {"code": code, "message": message}
    return web.json_response({"jsonrpc": "2.0", "id": 1, "error": error}, status=status)


def rpc_result(result):
    return web.json_response({"jsonrpc": "2.0", "id": 1, "result": result})


class Node:
    """Passes RPC calls on to a chain. `before[method](params)` may answer in its place."""

    def __init__(self, chain, session):
        self._chain, self._session = chain, session
        self.port = anvil.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.before, self.asked = {}, Counter()
        self.per_second, self._served = None, []

    def once_before(self, method, act):
        async def hook(_):
            del self.before[method]
            await asyncio.to_thread(act)

        self.before[method] = hook

    def fail(self, method):
        async def hook(_):
            return web.Response(status=502)

        self.before[method] = hook

    def limit_logs(self, blocks):
        async def hook(params):
            if int(params[0]["toBlock"], 16) - int(params[0]["fromBlock"], 16) < blocks:
                return None
            return rpc_error(413, -32615, f"eth_getLogs is limited to a {blocks} range")

        self.before["eth_getLogs"] = hook

    async def handle(self, request):
        message, now = await request.json(), time.monotonic()
        self.asked[message["method"]] += 1
        self._served = [at for at in self._served if at > now - 1]
        if self.per_second is not None and len(self._served) >= self.per_second:
            self.asked["refused"] += 1
            return rpc_error(429, -32007, f"{self.per_second}/second request limit reached")
        self._served.append(now)
        hook = self.before.get(message["method"])
        if hook and (answer := await hook(message["params"])) is not None:
            return answer
        async with self._session.post(self._chain.url, json=message) as reply:
            return web.json_response(await reply.json())


@asynccontextmanager
async def proxy_node(chain):
    async with aiohttp.ClientSession() as session:
        proxy = Node(chain, session)
        runner = web.ServerRunner(web.Server(proxy.handle), shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", proxy.port).start()
        yield proxy
        await runner.cleanup()
