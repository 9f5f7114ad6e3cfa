"""What the servers depend on, made unreliable: an RPC node, and a facilitator that settles."""

import asyncio
import time
from collections import deque
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from eth_account import Account

from app.devnet.anvil import NETWORK
from harness.facilitator import arguments, sdk_on
from tollbox.contract.x402.channel import SCHEME
from tollbox.contract.x402.wire import read_payload

SETTLE_SECONDS = 5
_RPC_SECONDS = 10
_LOG_BLOCKS = 5
_ACCOUNT_REFUSED_SECONDS = 2

RPC_ODDS = {
    "timeout": 0.0005,
    "5xx": 0.002,
    "garbage": 0.002,
    "error": 0.001,
    "null result": 0.001,
    "reply lost": 0.002,
}
# Transactions are few among the calls, and it matters most what becomes of them.
SEND_ODDS = {"transaction swallowed": 0.004, "transaction sent, reply lost": 0.04}
# Coinbase's reasons for a failure that may follow a broadcast.
AFTER_BROADCAST = (
    "settle_exact_evm_transaction_confirmation_timed_out",
    "settle_exact_node_failure",
    "invalid_exact_evm_failed_to_get_receipt",
    "unknown_error",
    "settlement_pending",
)
REFUSAL, ACCOUNT_REFUSED = "kyt_risk_detected", "payment_method_required"
_EXPIRED = "invalid_exact_evm_payload_authorization_valid_before"
_WOULD_REVERT = "invalid_exact_evm_transaction_simulation_failed"
_NO_ANSWER = ("timeout", "5xx", "garbage", "reply lost")
ESCROW_ODDS = dict.fromkeys(_NO_ANSWER, 0.04)
SETTLE_ODDS = {
    **dict.fromkeys(_NO_ANSWER, 0.015),
    **dict.fromkeys(("false success", "false refusal", REFUSAL), 0.015),
    **dict.fromkeys(AFTER_BROADCAST, 0.008),
    # Rare, since it stops a server's sales until its next check of the facilitator.
    ACCOUNT_REFUSED: 0.002,
}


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
    """A proxy in front of anvil, with the limits and the errors of QuickNode's free plan."""

    def __init__(self, chain, faults):
        self._chain, self.faults = chain, faults
        self._swallowed, self._accepted_at = [], deque()
        self.per_second = None
        """The rate limit, if there is one now."""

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
        envelope = {"jsonrpc": "2.0", "id": call["id"]}
        if self._is_over_rate_limit():
            self.faults.happened["rate limit"] += 1
            return _error(envelope, 429, -32007, f"{self.per_second}/second request limit reached")
        if call["method"] == "eth_getLogs" and _blocks(*call["params"]) > _LOG_BLOCKS:
            self.faults.happened["log limit"] += 1
            return _error(envelope, 413, -32615, f"eth_getLogs is limited to a {_LOG_BLOCKS} range")
        fault = self.faults.pick(
            SEND_ODDS if call["method"] == "eth_sendRawTransaction" else RPC_ODDS
        )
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
            case "error":
                return _error(envelope, 200, -32603, "internal error")
            case "null result":
                return web.json_response(envelope | {"result": None})
            case "reply lost" | "transaction sent, reply lost":
                return _hang_up(request)
        return web.Response(body=answer, content_type="application/json")

    def _is_over_rate_limit(self):
        now = time.monotonic()
        while self._accepted_at and self._accepted_at[0] <= now - 1:
            self._accepted_at.popleft()
        if self.per_second and len(self._accepted_at) >= self.per_second:
            return True
        self._accepted_at.append(now)
        return False


def _blocks(query):
    return int(query["toBlock"], 16) - int(query["fromBlock"], 16) + 1


def _error(envelope, status, code, message):
    return web.json_response(
        envelope | {"error": {"code": code, "message": message}}, status=status
    )


class Facilitator:
    """Answers as Coinbase's does, and worse. After any fault but REFUSAL and ACCOUNT_REFUSED,
    the transfer lands all the same: at once, later, or at the very end. The x402 SDK's
    facilitator sends the calls of the escrow."""

    def __init__(self, chain, faults, escrow_faults):
        self._chain, self.faults, self.escrow_faults = chain, faults, escrow_faults
        self._sdk, self._sdk_turn = sdk_on(chain)[0], asyncio.Lock()
        self.address = Account.create().address
        self._held, self._late = {}, []
        self._account_refused_until = 0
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
        return web.json_response({"kinds": [kind, kind | {"scheme": SCHEME}]})

    async def _settle(self, request):
        try:
            message = await request.json()
        except OSError:  # Its sender was killed.
            return web.Response()
        if message["paymentRequirements"]["scheme"] == SCHEME:
            return await self._call_escrow(request, message)
        authorization = read_payload(message["paymentPayload"]).authorization
        if time.monotonic() < self._account_refused_until:
            return _account_refusal()
        if authorization.valid_before <= time.time():  # As is a server's probe of its account.
            return _verdict(authorization, None, _EXPIRED)
        fault = self.faults.pick(SETTLE_ODDS)
        if fault == ACCOUNT_REFUSED:
            self._account_refused_until = time.monotonic() + _ACCOUNT_REFUSED_SECONDS
            return _account_refusal()
        if fault == REFUSAL:
            return _verdict(authorization, None, REFUSAL)
        self._held[authorization.nonce] = authorization
        if fault:
            return await self._misbehave(fault, request, authorization)
        tx = await self._land(authorization)
        return _verdict(authorization, tx, None if tx else _WOULD_REVERT)

    async def _misbehave(self, fault, request, authorization):
        random, tx = self.faults.random, None
        match random.choice(("now", "later", "at the end")):
            case "now":
                tx = await self._land(authorization)
            case "later":
                landing = self._land(authorization, after=random.uniform(0, 2 * SETTLE_SECONDS))
                self._late.append(asyncio.create_task(landing))
        if fault in AFTER_BROADCAST:
            return _verdict(authorization, tx if fault == "settlement_pending" else None, fault)
        match fault:
            case "false refusal":
                return _verdict(authorization, None, REFUSAL)
            case "false success":
                return _verdict(authorization, f"0x{random.randbytes(32).hex()}", None)
        return await _give_no_answer(fault, request, random)

    async def _call_escrow(self, request, message):
        """After a fault, the call is made in half of the cases."""
        fault, random = self.escrow_faults.pick(ESCROW_ODDS), self.escrow_faults.random
        if not fault or random.random() < 0.5:
            async with self._sdk_turn:
                answer = await asyncio.to_thread(self._sdk.settle, *arguments(message))
        if fault:
            return await _give_no_answer(fault, request, random)
        return web.json_response(text=answer.model_dump_json(by_alias=True, exclude_none=True))

    async def _land(self, authorization, after=0):
        """The transaction, once it is in a block, or None if the token would refuse it."""
        await asyncio.sleep(after)
        call = {"from": self.address, "to": NETWORK.usdc, "gas": hex(300_000)}
        call["data"] = f"0x{authorization.calldata().hex()}"
        self._held.pop(authorization.nonce, None)
        if await self._ask("eth_call", call, "pending") is None:
            return None
        async with self._one_at_a_time:
            tx = await self._ask("eth_sendTransaction", call)
        while tx and await self._ask("eth_getTransactionReceipt", tx) is None:
            await asyncio.sleep(0.02)
        return tx

    async def _ask(self, method, *params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._http.post(self._chain.url, json=call) as reply:
            return (await reply.json()).get("result")


async def _give_no_answer(fault, request, random):
    match fault:
        case "timeout":
            await asyncio.sleep(SETTLE_SECONDS + 1)
        case "5xx":
            return web.Response(status=502, text="Bad Gateway")
        case "garbage":
            return web.Response(body=random.choice((b"[]", b'{"success":', b"\xff\0", b"")))
    return _hang_up(request)


def _verdict(authorization, tx, reason):
    about = {"network": NETWORK.caip2, "payer": authorization.payer, "success": reason is None}
    about |= {"transaction": tx} if tx else {}
    about |= {"errorReason": reason} if reason else {}
    return web.json_response(about, status=400 if reason else 200)


def _account_refusal():
    error = {"errorType": ACCOUNT_REFUSED, "errorMessage": "The account has no payment method."}
    return web.json_response(error, status=402)
