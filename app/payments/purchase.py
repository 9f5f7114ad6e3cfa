"""One payment buys exactly one result. `Purchase._buy` is the usual paid call.

decision.py says whether an attempt buys, or is answered from an earlier claim.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, nullcontext

import structlog
from msgspec import Struct
from msgspec.structs import replace

from app.chain.settlement import Refused, Settlement
from app.payments.attempt import Attempt
from app.payments.claim import MAX_FAILURES, UNSETTLED, Claim
from app.payments.decision import (
    Buy,
    Decision,
    ExistingClaim,
    Join,
    RefundDueError,
    Reject,
    Replay,
    Resume,
    SettlementRefusedError,
    used_payment_error,
)
from app.payments.ledger.claims import Ledger
from app.payments.limits import Limits, try_again
from app.payments.order import Fulfilled, Order, Unfulfillable, Work
from app.payments.outage import cannot_settle
from app.payments.payment import AlreadyPaidError, Payment
from app.telemetry import step
from tollbox.contract.errors import ApiError, ConflictError, UnavailableError

log = structlog.get_logger()

# How long a retry waits for a settlement that another attempt has in hand.
_JOIN_UNSETTLED_SECONDS = 10

Settle = Callable[[Claim], Awaitable[Settlement]]


class Sale(Struct, frozen=True):
    claim: Claim
    body: bytes
    is_repeated: bool = False
    """It is the result of a run that an earlier attempt made."""


class Purchase(Struct, frozen=True):
    """Each step ends in the sale, in an ApiError or, if the claim has changed since the step was
    decided, in the decision for its new state."""

    order: Order
    payment: Payment
    attempt: Attempt
    ledger: Ledger
    limits: Limits

    async def complete(self) -> Sale:
        outcome: Sale | Decision = await self._decide()
        while True:
            match outcome:
                case Sale():
                    await self.payment.on_sale(outcome.claim)
                    return await self._reveal(outcome)
                case Buy():
                    outcome = await self._buy()
                case Reject(error, about):
                    if (
                        about
                        and about.same != "payment"
                        and about.claim.id != self.attempt.claim_id
                    ):
                        await self.payment.check_unspent(self.attempt)
                    raise error
                case Replay(it) | Join(it) | Resume(it) if it.claim.id != self.attempt.claim_id:
                    outcome = await self._attach(it)
                case Replay(it):
                    outcome = await self._replay(it.claim)
                case Join():
                    outcome = await self._join()
                case Resume(it):
                    outcome = await self._resume(it.claim)

    async def _buy(self) -> Sale | Decision:
        """The paid call. Everything before the claim is free."""
        order, payment, attempt = self.order, self.payment, self.attempt
        order.check_for_sale()
        async with AsyncExitStack() as held:
            try:
                with step("verify"):
                    await held.enter_async_context(payment.reserve(order.price, attempt))
            except ApiError:
                # The money may have gone just now to this very purchase, through another attempt.
                if isinstance(decision := await self._decide(), Buy):
                    raise
                return decision
            except AlreadyPaidError as paid:
                # This may be whoever submitted it, so the result waits for a fresh signature.
                await self.ledger.add_paid(order, payment, paid)
                if isinstance(decision := await self._decide(), Buy):
                    raise used_payment_error() from None
                return decision
            with step("sandbox"):
                work = await held.enter_async_context(order.reserve(payment.payer))
            self.limits.check_may_start(attempt)
            with step("claim"):
                claim = await self.ledger.claim(order, payment, attempt, self.limits.lease(order))
            if not isinstance(claim, Claim):
                return claim
            held.enter_context(self.ledger.results.expected())
            return await self._fulfil(claim, work, payment.settle)

    async def _fulfil(self, claim: Claim, work: Work | None, settle: Settle) -> Sale | Decision:
        """Settles and works side by side, then stores. With no `work`, it only settles."""
        # A run that is done again has been charged for, so it is not metered anew.
        billed = replace(claim, metered=False) if claim.stored_at else claim
        working = asyncio.ensure_future(work(billed)) if work else None
        try:
            claim, refused = await self._settle(claim, settle)
            self.order.on_settlement_ended()
            outcome = await self._outcome(working, claim) if working and not refused else None
        finally:
            if working and not working.done():
                working.cancel()
                await asyncio.wait([working])
        if isinstance(outcome, Fulfilled):
            with step("store"):
                claim, outcome = await self.ledger.store(claim, self.order, self.attempt, outcome)
        if isinstance(outcome, Unfulfillable):
            raise await self._give_up(claim, outcome.reason, self.attempt.token)
        if outcome is None:
            claim = await self.ledger.release(claim, self.attempt.token)
        elif claim.state == "paid":
            return Sale(claim, outcome.body)
        if refused and refused.is_ours:
            raise cannot_settle(refused.reason)
        # If an earlier payment has failed for good, the one that came with this retry may buy.
        if refused and not (refused.final and claim.nonce != self.payment.nonce):
            raise SettlementRefusedError(refused.reason)
        if claim.state in UNSETTLED:
            raise try_again("settlement_unknown", "The payment is still settling.")
        return await self._decide()

    async def _settle(self, claim: Claim, settle: Settle) -> tuple[Claim, Refused | None]:
        settlement = None
        if claim.state in UNSETTLED:
            with step("settle"):
                settlement = await settle(claim)
            claim = await self.ledger.record(claim, settlement, submitted=True)
            log.info("settlement", claim=claim.id, payer=claim.payer, outcome=repr(settlement))
        if claim.state == "paid":
            self.attempt.mark_paid(claim)
            return claim, None
        return claim, settlement if isinstance(settlement, Refused) else None

    async def _outcome(
        self, working: Awaitable[Fulfilled | Unfulfillable], claim: Claim
    ) -> Fulfilled | Unfulfillable:
        try:
            return await working
        except Exception:
            log.exception("work_failed", claim=claim.id)
            await self.ledger.release(claim, self.attempt.token, failures=1)
            raise try_again("our_failure", "We failed, not you.") from None

    async def _give_up(self, claim: Claim, reason: str, holder: str | None) -> ApiError:
        claim = await self.ledger.release(claim, holder, failures=MAX_FAILURES)
        if claim.state == "void":
            return ConflictError("unfulfillable", f"{reason} Nothing was charged.")
        if claim.failures >= MAX_FAILURES:
            return RefundDueError(claim, reason)
        return _superseded()

    async def _attach(self, existing: ExistingClaim) -> Decision:
        """Makes this attempt the one that waits for an earlier claim's answer."""
        if existing.same != "payment":
            await self.payment.check_unspent(self.attempt)
            self.limits.count_retry(existing.claim)
        self.limits.check_connected(self.attempt)
        return await self.ledger.attach(existing, self.order, self.payment, self.attempt)

    async def _replay(self, claim: Claim) -> Sale | Decision:
        self.limits.hold_replay(self.attempt, claim.payer, await self.ledger.results.size(claim.id))
        body = await self.ledger.results.get(claim.id)
        # Any other order's answer is made anew, from how things stand now.
        return await self._decide() if body is None else Sale(claim, body, self.order.reruns > 0)

    async def _join(self) -> Decision:
        """Polls the ledger, since the attempt that holds the claim may be on another replica."""
        pause, deadline = 0.01, time.monotonic() + _JOIN_UNSETTLED_SECONDS
        while isinstance(decision := await self._decide(), Join):
            if decision.existing.claim.id != self.attempt.claim_id:
                break
            self.limits.check_may_start(self.attempt)
            if decision.existing.claim.state == "paid":
                self.attempt.mark_paid(decision.existing.claim)
            elif time.monotonic() > deadline:
                raise try_again("settlement_unknown", "The payment is still settling.")
            await asyncio.sleep(pause := min(pause * 1.5, 0.25))
        return decision

    async def _resume(self, claim: Claim) -> Sale | Decision:
        if claim.state in UNSETTLED:
            self.limits.count_resubmission(claim)
        # A payment that has been refused gets no sandbox again until its money is in.
        only_settles = claim.state == "refused" or (claim.stored_at and claim.state == "pending")
        reserved = nullcontext() if only_settles else self.order.reserve(self.payment.payer)
        async with reserved as work:
            self.limits.check_may_start(self.attempt)
            if await self.ledger.take_over(claim, self.attempt, self.limits.lease(self.order)):
                with self.ledger.results.expected():
                    return await self._fulfil(
                        claim, work, self.ledger.funds[claim.network].resettle
                    )
        return await self._decide()

    async def _reveal(self, sale: Sale) -> Sale:
        if not self.order.secret:
            return replace(sale, body=await self.order.reveal(sale.body))
        # Making a secret ends the one before it, so only the latest caller may.
        claim = await self.ledger.get(sale.claim.id)
        if self.attempt.has_left or claim.attended_by != self.attempt.token:
            raise _superseded()
        try:
            return replace(sale, claim=claim, body=await self.order.reveal(sale.body))
        except ApiError as error:
            if claim.delivered_at:
                raise
            # What the secret would open is gone, and its buyer never had it.
            raise await self._give_up(claim, error.message, None) from None

    async def _decide(self) -> Decision:
        return await self.ledger.decide(self.order, self.payment, self.attempt)


def _superseded() -> UnavailableError:
    return try_again("superseded", "Another call is collecting this.")
