"""Brings the ledger into line with the chain, in the background. Every replica runs one."""

import asyncio
from contextlib import suppress

import structlog

from app.payments.chain import ChainError
from app.payments.claim import Claim
from app.payments.rail import Rail
from app.payments.settlement import Paid, Unknown

log = structlog.get_logger()


class Reconciler:
    def __init__(self, rail: Rail) -> None:
        self._rail, self._ledger = rail, rail.ledger
        self._few_at_once = asyncio.Semaphore(4)

    async def reconcile(self) -> None:
        for claim in await self._ledger.abandoned_credit():
            await self._ledger.release(claim, str(claim.holder))
        await asyncio.gather(*map(self._check, await self._ledger.due()))

    async def _check(self, claim: Claim) -> None:
        if claim.network != self._rail.terms.network.caip2:
            return await self._ledger.record(claim, Unknown())
        async with self._few_at_once:
            with suppress(ChainError):
                await (self._confirm if claim.state == "paid" else self._resolve)(claim)
        return None

    async def _confirm(self, claim: Claim) -> None:
        verdict = await self._rail.still_paid(claim)
        if isinstance(verdict, Paid):
            await self._ledger.confirm(claim, verdict)
        else:
            log.warning("payment_reorged", claim=claim.id)
            await self._ledger.reopen(claim)
            await self._resolve(claim)

    async def _resolve(self, claim: Claim) -> None:
        # Once the money was in, output or credit may have left, so it is pressed for again.
        # Otherwise it is just watched for.
        if claim.paid_at:
            settlement = await self._rail.settle(claim, again=True)
        else:
            settlement = await self._rail.verdict(claim)
        await self._ledger.record(claim, settlement)
