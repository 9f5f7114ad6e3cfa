"""What the servers depend on, made unreliable: an RPC node, and a facilitator that settles."""

import asyncio
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from eth_account import Account

from app.devnet.anvil import NETWORK
from app.x402.wire import read_payload

SETTLE_SECONDS = 5
_RPC_SECONDS = 10

RPC_ODDS = {
    "timeout": 0.0005,
    "5xx": 0.002,
    "garbage": 0.002,
    "rate limit": 0.001,
    "null result": 0.001,
    "reply lost": 0.002,
}
# Transactions are few among the calls, and it matters most what becomes of them.
SEND_ODDS = {"transaction swallowed": 0.004, "transaction sent, reply lost": 0.04}
SETTLE_ODDS = dict.fromkeys(
    ("timeout", "5xx", "garbage", "pending", "reply lost", "refusal", "false success"), 0.02
)


def _hang_up(request):
    if request.transport is not None:
        request.transport.abort()
    return web.Response()


@asynccontextmanager
async def _serving(*routes):
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with aiohttp.ClientSession() as http:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}", http
    finally:
        await runner.cleanup()


class Node:
    """A proxy in front of anvil."""

    def __init__(self, chain, faults):
        self._chain, self.faults = chain, faults
        self._swallowed = []

    @asynccontextmanager
    async def listening(self):
        async with _serving(web.post("/", self._call)) as (url, self._http):
            yield url

    async def land_the_rest(self):
        for call in self._swallowed:
            await self._forward(call)

    async def _forward(self, call):
        async with self._http.post(self._chain.url, json=call) as reply:
            return await reply.read()

    async def _call(self, request):
        try:
            call = await request.json()
        except OSError:  # Its sender was killed.
            return web.Response()
        fault = self.faults.pick(
            SEND_ODDS if call["method"] == "eth_sendRawTransaction" else RPC_ODDS
        )
        envelope = {"jsonrpc": "2.0", "id": call["id"]}
        if fault == "transaction swallowed":
            self._swallowed.append(call)
            return web.Response(status=502)
        answer = await self._forward(call)
        match fault:
            case "timeout":
                await asyncio.sleep(_RPC_SECONDS + 1)
            case "5xx":
                return web.Response(status=503, text="<h1>Service Unavailable</h1>")
            case "garbage":
                answer = answer[: len(answer) // 2]
            case "rate limit":
                return web.json_response(envelope | {"error": {"code": -32005, "message": "slow"}})
            case "null result":
                return web.json_response(envelope | {"result": None})
            case "reply lost" | "transaction sent, reply lost":
                return _hang_up(request)
        return web.Response(body=answer, content_type="application/json")


class Facilitator:
    """Whatever it answers in a fault, the transfer lands at once, later, or at the very end."""

    def __init__(self, chain, faults):
        self._chain, self.faults = chain, faults
        self.address = Account.create().address
        self._held, self._late = {}, []
        self._one_at_a_time = asyncio.Lock()
        chain.give_ether(self.address)
        chain.ask("anvil_impersonateAccount", self.address)

    @asynccontextmanager
    async def listening(self):
        routes = web.get("/supported", self._supported), web.post("/settle", self._settle)
        async with _serving(*routes) as (url, self._http):
            yield url

    async def land_the_rest(self):
        """A server that showed us two authorizations for one purchase is now paid twice."""
        await asyncio.gather(*self._late)
        for authorization in list(self._held.values()):
            await self._land(authorization)

    async def _supported(self, _):
        kind = {"x402Version": 2, "scheme": "exact", "network": NETWORK.caip2}
        return web.json_response({"kinds": [kind]})

    async def _settle(self, request):
        with suppress(OSError):  # Its sender was killed.
            authorization = read_payload((await request.json())["paymentPayload"]).authorization
            self._held[authorization.nonce] = authorization
            if fault := self.faults.pick(SETTLE_ODDS):
                return await self._misbehave(fault, request, authorization)
            tx = await self._land(authorization)
            return _verdict(authorization, tx, None if tx else "invalid_transaction_state")
        return web.Response()

    async def _misbehave(self, fault, request, authorization):
        random = self.faults.random
        match random.choice(("now", "later", "at the end")):
            case "now":
                await self._land(authorization)
            case "later":
                landing = self._land(authorization, after=random.uniform(0, 2 * SETTLE_SECONDS))
                self._late.append(asyncio.create_task(landing))
        match fault:
            case "timeout":
                await asyncio.sleep(SETTLE_SECONDS + 1)
            case "5xx":
                return web.Response(status=502, text="Bad Gateway")
            case "garbage":
                return web.Response(body=random.choice((b"[]", b'{"success":', b"\xff\0", b"")))
            case "pending":
                return _verdict(authorization, None, "settlement_pending")
            case "refusal":
                return _verdict(authorization, None, "transaction_failed")
            case "false success":
                return _verdict(authorization, f"0x{random.randbytes(32).hex()}", None)
        return _hang_up(request)

    async def _land(self, authorization, after=0):
        """The transaction, or None if the token would refuse it."""
        await asyncio.sleep(after)
        call = {"from": self.address, "to": NETWORK.usdc, "gas": hex(300_000)}
        call["data"] = f"0x{authorization.calldata().hex()}"
        self._held.pop(authorization.nonce, None)
        if await self._ask("eth_call", call, "pending") is None:
            return None
        async with self._one_at_a_time:
            return await self._ask("eth_sendTransaction", call)

    async def _ask(self, method, *params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._http.post(self._chain.url, json=call) as reply:
            return (await reply.json()).get("result")


def _verdict(authorization, tx, reason):
    about = {"transaction": tx or "", "network": NETWORK.caip2, "payer": authorization.payer}
    return web.json_response(about | {"success": reason is None, "errorReason": reason})
