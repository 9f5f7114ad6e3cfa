"""Gets an authorization settled, and believes only the chain about whether it was."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

import structlog

from app.chain.reader import EXPIRED, NONCE_USED, Chain
from app.chain.rpc import ChainError
from app.chain.settlement import Paid, Refused, Settlement, Unknown
from app.chain.watcher import REVERTED, Watcher
from app.payments.claim import Claim
from app.payments.exact.payers import Payers
from app.payments.payment import Funds
from app.payments.settlers.settler import Proof, Settler, Submitted

log = structlog.get_logger()

# How long the chain is watched, while the caller waits, after a settler that said nothing.
_UNKNOWN_PATIENCE = 4


class Settlements(Funds):
    def __init__(self, chain: Chain, settler: Settler, payers: Payers, seconds: float) -> None:
        self._chain, self._settler, self._payers, self._seconds = chain, settler, payers, seconds
        self._watcher = Watcher(chain)

    async def settle(self, claim: Claim) -> Settlement:
        """Submits a new claim, and waits for the outcome. Never raises."""
        return await self._within_time(claim, self._submit(claim, Proof.of(claim)))

    async def resettle(self, claim: Claim) -> Settlement:
        """Submits a claim again, unless the chain shows it paid, cancelled or expired."""
        return await self._within_time(claim, self._resubmit(claim, Proof.of(claim)))

    async def verdict(self, claim: Claim) -> Settlement:
        """What the chain shows, with nothing submitted. Raises ChainError."""
        return await self._chain.verdict(Proof.of(claim).authorization, claim.from_block or 0)

    async def still_paid(self, claim: Claim) -> Settlement:
        receipt = await self._chain.receipt(str(claim.tx))
        paid = receipt and self._chain.paid_in(receipt, Proof.of(claim).authorization)
        return paid or await self.verdict(claim)

    async def _within_time(self, claim: Claim, settling: Awaitable[Settlement]) -> Settlement:
        try:
            return await asyncio.wait_for(settling, self._seconds + _UNKNOWN_PATIENCE)
        except (ChainError, TimeoutError) as error:
            log.warning("settlement_unknown", claim=claim.id, reason=str(error) or "timed out")
            return Unknown()
        except Exception:
            log.exception("settlement_failed", claim=claim.id)
            return Unknown()

    async def _resubmit(self, claim: Claim, proof: Proof) -> Settlement:
        if not isinstance(known := await self.verdict(claim), Unknown):
            return known
        was_refused = claim.state == "refused"
        if was_refused and (failure := await self._chain.simulate(proof.authorization)):
            if failure.reason == NONCE_USED:  # The late transfer has landed just now.
                return await self._await_transfer(claim, Unknown())
            return failure
        if self._payers.fails_too_often(claim.payer):
            return REVERTED if was_refused else Unknown()
        # An earlier submission that is still under way may be what a settler objects to.
        return await self._submit(claim, proof, unexplained=None if was_refused else Unknown())

    async def _submit(
        self, claim: Claim, proof: Proof, unexplained: Unknown | None = None
    ) -> Settlement:
        """`unexplained` replaces a refusal for which the chain shows no cause."""
        first_block = await self._chain.height() + 1
        answer = await self._settler.submit(claim.id, proof)
        seen = await self._await_transfer(claim, answer, first_block)
        if isinstance(seen, Paid):
            self._payers.note_paid(claim.payer)
        if not isinstance(seen, Refused):
            return seen
        if seen.is_ours:
            return unexplained or seen
        # Whoever front-runs a settlement makes it fail, and pays us all the same.
        if isinstance(verdict := await self.verdict(claim), Paid):
            return verdict
        cause = verdict if isinstance(verdict, Refused) else None
        cause = cause or await self._chain.simulate(proof.authorization)
        if cause == Refused(NONCE_USED):
            return await self._await_transfer(claim, Unknown())
        # A smart wallet can pass every simulation, and still revert each time it is mined.
        if cause.reason != EXPIRED if cause else seen is REVERTED:
            self._payers.note_failed_after_verify(claim.payer)
        return cause or unexplained or seen

    async def _await_transfer(
        self, claim: Claim, answer: Submitted | Refused | Unknown, first_block: int | None = None
    ) -> Settlement:
        """`first_block` is the first in which a transaction that was just submitted can be."""
        authorization, seconds = Proof.of(claim).authorization, self._seconds
        first_block = first_block or await self._chain.height() + 1
        if isinstance(answer, Refused):
            return answer
        if isinstance(answer, Submitted):
            return await self._watcher.outcome(authorization, answer.tx, first_block, seconds)
        with suppress(ChainError):
            if not isinstance(known := await self.verdict(claim), Unknown):
                return known
        seconds = min(seconds, _UNKNOWN_PATIENCE)
        return await self._watcher.outcome(authorization, None, first_block, seconds)
