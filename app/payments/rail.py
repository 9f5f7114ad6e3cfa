"""Gets an authorization settled, and believes only the chain about whether it was."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import structlog

from app.chores import Allowance
from app.payments.chain import (
    EXPIRED,
    NONCE_USED,
    Chain,
    ChainError,
)
from app.payments.claim import Claim
from app.payments.ledger import Ledger
from app.payments.settlement import Paid, Proof, Refused, Settlement, Settler, Submitted, Unknown
from app.payments.wire import Terms
from app.refusals import TooManyError, UnavailableError

log = structlog.get_logger()

# How long the chain is watched, while the caller waits, after a settler that said nothing.
_UNKNOWN_PATIENCE = 4
# Wallets that have never paid us: each may yet spoil its payment, and all of them at once.
_NEWCOMERS_AT_ONCE = 20
_CUSTOMERS_REMEMBERED = 50_000
_REVERTED = Refused("invalid_transaction_state")


class Rail:
    """What all x402 payments share."""

    def __init__(
        self, terms: Terms, chain: Chain, settler: Settler, ledger: Ledger, seconds: float
    ) -> None:
        self.terms, self.chain, self.settler, self.ledger = terms, chain, settler, ledger
        self._seconds = seconds
        self.promised: Counter[str] = Counter()
        self._customers: dict[str, None] = {}
        self.bad_payments = Allowance(burst=60, per_second=1)
        # A payment that passes every check and is then spoiled by its payer costs us gas.
        self._spoiled_by_wallet = Allowance(burst=3, per_second=1 / 600)
        self._spoiled_by_anyone = Allowance(burst=20, per_second=1 / 30)

    async def check(self) -> str | None:
        """Why a payment would not settle now."""
        try:
            await self.chain.check_identity()
            await self.chain.balance(self.terms.payee)
            return await self.settler.check()
        except ChainError as error:
            return str(error)

    async def recognise(self, payer: str) -> bool:
        """Whether this wallet has ever paid us."""
        if payer not in self._customers and await self.ledger.has_paid(payer):
            self._remember(payer)
        return payer in self._customers

    def has_room_for(self, payer: str) -> bool:
        if payer in self._customers or payer in self.promised:
            return True
        return sum(each not in self._customers for each in self.promised) < _NEWCOMERS_AT_ONCE

    def check_welcome(self, payer: str) -> None:
        if fault := self.settler.fault():
            raise UnavailableError("cannot_settle", f"Nothing was charged: {fault}.")
        if self._spoiled_by_wallet.is_spent(payer):
            raise TooManyError("payments_failed", "This wallet's payments keep failing to settle.")
        if self._spoiled_by_anyone.is_spent("") and payer not in self._customers:
            raise TooManyError("payments_failed", "New wallets must wait half a minute just now.")

    async def settle(self, claim: Claim, *, again: bool, just_checked: bool = False) -> Settlement:
        proof = Proof.of(claim)
        try:
            async with asyncio.timeout(self._seconds + _UNKNOWN_PATIENCE):
                if again and not isinstance(known := await self.verdict(claim), Unknown):
                    return known
                if claim.state == "refused" and (
                    still := await self.chain.simulate(proof.authorization)
                ):
                    if still.reason == NONCE_USED:  # The late transfer has landed just now.
                        return await self._await_transfer(claim, proof, Unknown())
                    return still
                if again and self._spoiled_by_wallet.is_spent(claim.payer):
                    return _REVERTED if claim.state == "refused" else Unknown()
                said = await self.settler.submit(claim.id, proof, just_checked=just_checked)
                seen = await self._await_transfer(claim, proof, said)
                if isinstance(seen, Refused):
                    return await self._weigh_refusal(claim, proof, seen, again=again)
                if isinstance(seen, Paid):
                    self._remember(claim.payer)
                return seen
        except (ChainError, TimeoutError):
            return Unknown()
        except Exception:
            log.exception("settlement_failed", claim=claim.id)
            return Unknown()

    async def verdict(self, claim: Claim) -> Settlement:
        return await self.chain.verdict(Proof.of(claim).authorization, claim.from_block or 0)

    async def still_paid(self, claim: Claim) -> Settlement:
        receipt = await self.chain.receipt(str(claim.tx))
        paid = receipt and self.chain.paid_in(receipt, Proof.of(claim).authorization)
        return paid or await self.verdict(claim)

    def _remember(self, customer: str) -> None:
        self._customers[customer] = None
        if len(self._customers) > _CUSTOMERS_REMEMBERED:
            del self._customers[next(iter(self._customers))]

    async def _await_transfer(
        self, claim: Claim, proof: Proof, said: Submitted | Refused | Unknown
    ) -> Settlement:
        if isinstance(said, Refused):
            return said
        started = time.monotonic()
        patience = self._seconds if isinstance(said, Submitted) else _UNKNOWN_PATIENCE
        # Someone else's transaction, or our replacement, may be the one that pays.
        scan_at = 1.0 if isinstance(said, Submitted) else 0.0
        while (waited := time.monotonic() - started) < min(patience, self._seconds):
            with suppress(ChainError):
                if isinstance(said, Submitted) and (receipt := await self.chain.receipt(said.tx)):
                    if paid := self.chain.paid_in(receipt, proof.authorization):
                        return paid
                    if receipt.get("status") == "0x0":
                        return _REVERTED
                if waited >= scan_at:
                    scan_at = waited + 0.5
                    if not isinstance(verdict := await self.verdict(claim), Unknown):
                        return verdict
            await asyncio.sleep(min(0.001 + waited / 4, 0.1))
        return Unknown()

    async def _weigh_refusal(
        self, claim: Claim, proof: Proof, refusal: Refused, *, again: bool
    ) -> Settlement:
        """Whoever front-runs a settlement makes it fail, and pays us all the same."""
        verdict = await self.verdict(claim)
        if isinstance(verdict, Paid):
            return verdict
        failure = verdict if isinstance(verdict, Refused) else None
        failure = failure or await self.chain.simulate(proof.authorization)
        if failure == Refused(NONCE_USED):
            return await self._await_transfer(claim, proof, Unknown())
        # A smart wallet can pass every simulation, and still revert each time it is mined.
        if failure.reason != EXPIRED if failure else refusal is _REVERTED:
            self._spoiled_by_wallet.spend(claim.payer)
            self._spoiled_by_anyone.spend("")
        if failure is None and again and claim.state == "pending":
            return Unknown()  # The first attempt may be what made this one fail.
        return failure or refusal
