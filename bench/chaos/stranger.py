"""Someone who reads payments from the chain, knows every request, and tries to get its result."""

import asyncio
import secrets
import time
from collections import Counter
from contextlib import suppress

import httpx
from eth_abi import decode

from app.devnet.anvil import NETWORK
from bench.chaos import verdict
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Terms, read_payload, to_header

_SETTLE_ARGUMENTS = (*["address"] * 2, *["uint256"] * 3, "bytes32", "bytes")
_PATHS = {"x402 call": "/api/execute", "key": "/api/agents"}
_FIRST_ODDS = 0.01
_INSIST_SECONDS = 90


class Stranger:
    def __init__(self, url, chain, payee, random):
        self._http = httpx.AsyncClient(base_url=url, trust_env=False, timeout=30)
        self._chain, self._terms, self._random = chain, Terms(NETWORK, payee), random
        self._copied = set()
        self.answers = Counter()
        """By status and code. Any 200 is a leak."""
        self.submitted_first = set()
        """The nonces of the authorizations that it paid in before any server saw them."""

    async def close(self):
        await self._http.aclose()

    async def copy_payments(self, purchases):
        """Sends each new payment on the chain again, with the very request that it paid for."""
        by_nonce = {nonce: each for each in purchases for nonce in each.nonces}
        paid = await asyncio.to_thread(verdict.transfers, self._chain, self._terms.payee)
        for nonce in sorted(paid.keys() & by_nonce.keys() - self._copied):
            self._copied.add(nonce)
            if by_nonce[nonce].kind in _PATHS:
                await self._send(by_nonce[nonce], await asyncio.to_thread(self._read, paid[nonce]))

    async def may_submit_first(self, purchase, payment):
        """Now and then, as if it had seen the payment on its way to a server."""
        is_first = purchase.kind in _PATHS and len(purchase.nonces) == 1
        if not is_first or (self.submitted_first and self._random.random() > _FIRST_ODDS):
            return
        authorization = read_payload(payment).authorization
        self.submitted_first.add(authorization.nonce)
        await asyncio.to_thread(self._chain.send, authorization.calldata())
        # If no server hears of it, the buyer pays again and is owed the first payment.
        deadline = time.monotonic() + _INSIST_SECONDS
        while await self._send(purchase, authorization) != 409 and time.monotonic() < deadline:
            await asyncio.sleep(1)

    def _read(self, tx):
        data = bytes.fromhex(self._chain.ask("eth_getTransactionByHash", tx)["input"][10:])
        *terms, nonce, signature = decode(_SETTLE_ARGUMENTS, data)
        return Authorization(*terms, f"0x{nonce.hex()}", signature)

    async def _send(self, purchase, authorization):
        payment = self._terms.payment(Offer("", "", authorization.value), authorization, 2)
        headers = {"PAYMENT-SIGNATURE": to_header(payment)}
        headers |= self._random.choice([{}, {"Idempotency-Key": secrets.token_hex(16)}])
        with suppress(httpx.TransportError):
            reply = await self._http.post(
                _PATHS[purchase.kind], json=purchase.body, headers=headers
            )
            self.answers[f"{reply.status_code} {reply.json().get('code')}"] += 1
            return reply.status_code
        return None
