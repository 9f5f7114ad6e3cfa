"""Brings the ledger into line with the chain, in the background. Every replica runs one."""

import asyncio

import structlog

from app.chain.rpc import ChainError
from app.chain.settlement import Paid
from app.payments.claim import UNSETTLED, Claim
from app.payments.exact.settlements import Settlements
from app.payments.ledger.claims import Ledger

log = structlog.get_logger()


class Reconciler:
    def __init__(self, settlements: Settlements, ledger: Ledger) -> None:
        self._settlements, self._ledger = settlements, ledger
        self._few_at_once = asyncio.Semaphore(4)

    async def reconcile(self) -> None:
        await asyncio.gather(*map(self._check, await self._ledger.due()))

    async def _check(self, claim: Claim) -> None:
        async with self._few_at_once:
            try:
                await (self._resolve if claim.state in UNSETTLED else self._confirm)(claim)
            except ChainError as error:
                log.warning("reconcile_failed", claim=claim.id, reason=str(error))
                await self._ledger.postpone(claim)

    async def _confirm(self, claim: Claim) -> None:
        if isinstance(verdict := await self._settlements.still_paid(claim), Paid):
            await self._ledger.confirm(claim, verdict)
        elif reopened := await self._ledger.reopen(claim):
            log.warning("payment_reorged", claim=claim.id)
            await self._resolve(reopened)

    async def _resolve(self, claim: Claim) -> None:
        # Once the money was in, output or credit may have left, so it is submitted again.
        was_paid = claim.paid_at is not None
        find_out = self._settlements.resettle if was_paid else self._settlements.verdict
        await self._ledger.record(claim, await find_out(claim), submitted=was_paid)
