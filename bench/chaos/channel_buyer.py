"""A buyer that pays by channel, through the x402 package's client."""

import asyncio
from contextlib import suppress

import httpx
from x402.http.clients.httpx import x402AsyncTransport

from bench.chaos.buyers import Buyer
from harness.channels import stock_client, stock_refund, units
from harness.wallets import decoded

_REFUND_ODDS = 0.08
_LAST_TRIES = 30


class ChannelBuyer(Buyer):
    """Now and then it asks for the rest back, and starts again with nothing remembered."""

    def __init__(self, url, random, chain):
        super().__init__(url, random, keyed=True)
        self._url, self._chain, self._funds = url, chain, None
        self.charged = 0
        """The sum of `charged` in its results."""
        self._cumulative = self._told = 0
        self._start_again()

    async def buy(self, purchase):
        purchase.kind, self._funds = "channel call", self._funds or self._balance()
        if answer := await self._run(self._paying, purchase, {}):
            self.charged += units(answer["charged"])
            purchase.debits = (self._told - self._cumulative) / units(answer["charged"])
            self._cumulative = self._told
        if self._random.random() < _REFUND_ODDS:
            await self._refund()

    async def review(self):
        """With the rest back, the wallet must be short of just what its results said."""
        if not self.purchases:
            return
        for _ in range(_LAST_TRIES):
            await self._refund()
            if not (excess := self._funds - self._balance() - self.charged):
                return
            await asyncio.sleep(1)
        self.purchases[-1].debits += 1 if excess > 0 else -1

    def _balance(self):
        return self._chain.balance(self.account.address)

    def _start_again(self):
        payer, self._scheme = stock_client(self.account, self._chain)
        hooks = {"response": [self._note_total]}
        transport = x402AsyncTransport(payer)
        self._paying = httpx.AsyncClient(transport=transport, event_hooks=hooks, **self._options)

    async def _note_total(self, reply):
        if reply.status_code == 200:
            state = decoded(reply.headers["payment-response"])["extra"]["channelState"]
            self._told = int(state["chargedCumulativeAmount"])

    async def _refund(self):
        with suppress(httpx.TransportError, RuntimeError, ValueError):
            await asyncio.to_thread(stock_refund, self._scheme, self._url)
        await self._paying.aclose()
        self._start_again()
