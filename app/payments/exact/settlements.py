"""Gets an authorization settled, and believes only the chain about whether it was."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress

import structlog

from app.chain.reader import EXPIRED, NONCE_USED, Chain
from app.chain.rpc import ChainError
from app.chain.settlement import Paid, Refused, Settlement, Unknown
from app.payments.claim import Claim
from app.payments.exact.payers import Payers
from app.payments.exact.settler import Proof, Settler, Submitted

log = structlog.get_logger()

# How long the chain is watched, while the caller waits, after a settler that said nothing.
_UNKNOWN_PATIENCE = 4
_REVERTED = Refused("invalid_transaction_state")


class Settlements:
    def __init__(self, chain: Chain, settler: Settler, payers: Payers, seconds: float) -> None:
        self._chain, self._settler, self._payers, self._seconds = chain, settler, payers, seconds

    async def settle(self, claim: Claim) -> Settlement:
        """Submits a new claim, and waits for the outcome. Never raises."""
        return await self._within_time(claim, self._submit(claim, Proof.of(claim)))

    async def resettle(self, claim: Claim) -> Settlement:
        """The same for a claim that may have been submitted before, unless that has ended."""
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
        except (ChainError, TimeoutError):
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
                return await self._await_transfer(claim, proof, Unknown())
            return failure
        if self._payers.fails_too_often(claim.payer):
            return _REVERTED if was_refused else Unknown()
        # An earlier submission that is still under way may be what a settler objects to.
        return await self._submit(claim, proof, unexplained=None if was_refused else Unknown())

    async def _submit(
        self, claim: Claim, proof: Proof, unexplained: Unknown | None = None
    ) -> Settlement:
        """`unexplained` replaces a refusal for which the chain shows no cause."""
        seen = await self._await_transfer(claim, proof, await self._settler.submit(claim.id, proof))
        if isinstance(seen, Paid):
            self._payers.note_paid(claim.payer)
        if not isinstance(seen, Refused):
            return seen
        # Whoever front-runs a settlement makes it fail, and pays us all the same.
        if isinstance(verdict := await self.verdict(claim), Paid):
            return verdict
        cause = verdict if isinstance(verdict, Refused) else None
        cause = cause or await self._chain.simulate(proof.authorization)
        if cause == Refused(NONCE_USED):
            return await self._await_transfer(claim, proof, Unknown())
        # A smart wallet can pass every simulation, and still revert each time it is mined.
        if cause.reason != EXPIRED if cause else seen is _REVERTED:
            self._payers.note_failed_after_verify(claim.payer)
        return cause or unexplained or seen

    async def _await_transfer(
        self, claim: Claim, proof: Proof, answer: Submitted | Refused | Unknown
    ) -> Settlement:
        if isinstance(answer, Refused):
            return answer
        started = time.monotonic()
        patience = self._seconds if isinstance(answer, Submitted) else _UNKNOWN_PATIENCE
        # Someone else's transaction, or our replacement, may be the one that pays.
        scan_at = 1.0 if isinstance(answer, Submitted) else 0.0
        while (waited := time.monotonic() - started) < min(patience, self._seconds):
            with suppress(ChainError):
                if isinstance(answer, Submitted) and (
                    receipt := await self._chain.receipt(answer.tx)
                ):
                    if paid := self._chain.paid_in(receipt, proof.authorization):
                        return paid
                    if receipt.get("status") == "0x0":
                        return _REVERTED
                if waited >= scan_at:
                    scan_at = waited + 0.5
                    if not isinstance(verdict := await self.verdict(claim), Unknown):
                        return verdict
            await asyncio.sleep(min(0.001 + waited / 4, 0.1))
        return Unknown()
