"""One payment buys exactly one result. docs/guarantees.md has the table that this implements."""

import asyncio
import itertools
import secrets
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext

import structlog
from msgspec import Struct
from sqlalchemy.exc import DBAPIError

from app.chores import Allowance, Budget, Errands, Turns
from app.payments.claim import CREDIT, Claim
from app.payments.entitlement import check_collectable, check_entitled
from app.payments.ledger import Earlier, Ledger
from app.payments.order import Goods, Order, Payment, Visit, Work
from app.payments.settlement import Paid, Refused, Settlement
from app.refusals import (
    RefusalError,
    TooManyError,
    UnavailableError,
    UnpaidError,
)
from app.telemetry import step

log = structlog.get_logger()

_LEASE_MARGIN = 120
_MOST_TRIES = 40
_LARGE_RESULT = 256 * 1024
REPLAY_BYTES = 64 * 1024 * 1024
_RETRY = "Send the same request again; you will not be charged twice."


class Sale(Struct, frozen=True):
    claim: Claim
    body: bytes


class SettlementRefusedError(UnpaidError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, f"The payment could not be settled: {reason}.")


class Gate:
    def __init__(self, ledger: Ledger, settle_seconds: float) -> None:
        self._ledger = ledger
        self._lease = 2 * settle_seconds + _LEASE_MARGIN
        self._turns, self._errands = Turns(), Errands()
        self._showings = Allowance(burst=200, per_second=0.1)
        self._replays = Budget(REPLAY_BYTES)
        self._numbers = itertools.count()
        self.is_open = True

    def visit(self, source: str, idempotency_key: str | None) -> Visit:
        """Whoever opens a visit must `leave` it."""
        visit = Visit(f"{self._ledger.replica.id}/{next(self._numbers)}", source, idempotency_key)
        self._ledger.present.add(visit.token)
        return visit

    def sell(self, order: Order, payment: Payment, visit: Visit) -> asyncio.Task[Sale]:
        """The sale goes on even if its caller does not. It fails with a RefusalError."""
        return self._errands.start(self._sell(order, payment, visit))

    def leave(self, visit: Visit, *, delivered: bool = False) -> None:
        """`delivered`: the last byte was written while the client was connected."""
        if not visit.has_left:
            visit.has_left = True
            self._replays.give_back(visit.borrowed)
            if not (delivered and visit.attends):
                self._ledger.present.discard(visit.token)
            if visit.attends:
                self._errands.start(self._note_leaving(visit.attends, visit, delivered))

    async def drain(self) -> None:
        self.is_open = False
        await self._errands.finish()

    async def _sell(self, order: Order, payment: Payment, visit: Visit) -> Sale:
        self._check_open(visit)
        self._ledger.working.add(visit.token)
        try:
            await payment.authenticate(visit)
            # Copies of one payment line up here, and all but the first find its result stored.
            async with self._turns[payment.payer, payment.nonce]:
                for attempt in range(_MOST_TRIES):
                    draft = _draft(order, payment, visit)
                    known = payment.network != CREDIT or attempt > 0
                    if earlier := await self._ledger.earlier(draft, may_be_known=known):
                        sale = await self._collect(earlier, draft, order, payment, visit)
                    else:
                        sale = await self._first_sale(draft, order, payment, visit)
                    if sale is not None:
                        return await self._hand_over(sale, order, visit)
                    await asyncio.sleep(attempt * 0.01)
            raise TooManyError("payments_pending", "Your earlier payments are still settling.")
        except DBAPIError:
            log.exception("database_failed")
            raise UnavailableError("database_failed", f"The ledger is down. {_RETRY}") from None
        finally:
            self._ledger.working.discard(visit.token)

    async def _first_sale(
        self, claim: Claim, order: Order, payment: Payment, visit: Visit
    ) -> Sale | None:
        """The paid call. Everything before the claim is free. None means: look again."""
        async with AsyncExitStack() as held:
            try:
                with step("verify"):
                    await held.enter_async_context(payment.funded(order.price, visit))
            except RefusalError:
                # The money may have gone just now, to this very purchase, through another call.
                if await self._ledger.earlier(claim, may_be_known=True):
                    return None
                raise
            with step("sandbox"):
                work = await held.enter_async_context(order.reserve(payment.payer))
            self._check_open(visit)
            claim.holder = claim.attended_by = visit.token
            claim.lease_until = time.time() + order.seconds + self._lease
            with step("claim"):
                if not await self._ledger.claim(claim, payment.charge):
                    return None
            self._attend(claim, visit)
            return await self._fulfil(claim, work, payment, visit, again=False)

    async def _fulfil(
        self, claim: Claim, work: Work | None, payment: Payment, visit: Visit, *, again: bool
    ) -> Sale | None:
        """Settles and works side by side, then stores. `work` is None if that part is done."""
        working = asyncio.ensure_future(work(claim)) if work else None
        try:
            settlement = await self._settle(claim, payment, visit, again=again)
            if isinstance(settlement, Refused):
                await self._ledger.release(claim, visit.token)
                if again and settlement.final:
                    return None
                raise SettlementRefusedError(settlement.reason)
            goods = await self._outcome(working, claim, visit) if working else None
        finally:
            if working is not None and not working.done():
                working.cancel()
                await asyncio.wait([working])
        is_paid = isinstance(settlement, Paid)
        if goods is not None and (is_paid or goods.apply is None):
            with step("store"):
                stored = await self._ledger.store(claim, visit, goods)
            if stored and is_paid:
                return Sale(claim, goods.body)
        else:
            await self._ledger.release(claim, visit.token)
        if is_paid or (await self._ledger.look(claim.id))[0].state == "paid":
            return None
        raise UnavailableError("settlement_unknown", f"The payment is still settling. {_RETRY}")

    async def _settle(
        self, claim: Claim, payment: Payment, visit: Visit, *, again: bool
    ) -> Settlement:
        settlement: Settlement = Paid(claim.tx)
        if claim.state != "paid":
            with step("settle"):
                settlement = await payment.settle(claim, again=again)
            await self._ledger.record(claim, settlement)
            log.info("settlement", claim=claim.id, payer=claim.payer, outcome=repr(settlement))
        if isinstance(settlement, Paid):
            visit.admit(claim)
        return settlement

    async def _outcome(self, working: asyncio.Future[Goods], claim: Claim, visit: Visit) -> Goods:
        try:
            return await working
        except Exception:
            log.exception("work_failed", claim=claim.id)
            await self._ledger.release(claim, visit.token, failed=True)
            raise UnavailableError("our_failure", f"We failed, not you. {_RETRY}") from None

    async def _collect(
        self, earlier: Earlier, draft: Claim, order: Order, payment: Payment, visit: Visit
    ) -> Sale | None:
        """Paid means served: answers from an earlier claim, finishing whatever it still lacks."""
        if visit.attends != earlier.claim.id:
            check_entitled(earlier, draft, order)
            check_collectable(earlier.claim)
            if earlier.presented is None:
                # Each fresh payment that is shown leaves a row in the ledger.
                if not self._showings.take(earlier.claim.id):
                    raise TooManyError("too_many_retries", "This purchase is retried too often.")
                await payment.check_unspent(visit)
            if visit.has_left:
                raise _client_gone()
            if not await self._ledger.adopt(earlier, draft, visit, payment.waive):
                return None
            self._attend(earlier.claim, visit)
        claim = await self._once_free(earlier.claim, visit)
        if claim.state == "void":
            if claim.nonce == payment.nonce and claim.network != CREDIT:
                raise SettlementRefusedError("invalid_transaction_state")
            return None
        check_collectable(claim)
        if claim.state in ("paid", "lost") and claim.stored_at:
            body = await self._ledger.result(claim)
            return None if body is None else Sale(claim, self._lend_memory(body, visit))
        reserved: AbstractAsyncContextManager[Work | None] = nullcontext()
        async with reserved if claim.stored_at else order.reserve(payment.payer) as work:
            self._check_open(visit)
            lease_until = time.time() + order.seconds + self._lease
            if not await self._ledger.take_over(claim, visit, lease_until):
                return None
            return await self._fulfil(claim, work, payment, visit, again=True)

    async def _hand_over(self, sale: Sale, order: Order, visit: Visit) -> Sale:
        # Revealing a secret ends the one before it, so only the latest caller may.
        if order.secret:
            claim, _ = await self._ledger.look(sale.claim.id)
            if visit.has_left or claim.attended_by != visit.token:
                raise UnavailableError("superseded", f"Another call is collecting this. {_RETRY}")
        return Sale(sale.claim, await order.reveal(sale.body))

    def _lend_memory(self, body: bytes, visit: Visit) -> bytes:
        """A replay costs nothing, and its copy of the result stays until the client has read it."""
        if len(body) > _LARGE_RESULT and not visit.has_left:
            if not self._replays.take(len(body)):
                raise UnavailableError("busy", f"Too many large results are being sent. {_RETRY}")
            visit.borrowed = len(body)
        return body

    async def _once_free(self, claim: Claim, visit: Visit) -> Claim:
        """Joins the work in flight, on whichever replica it is."""
        pause, patience = 0.01, time.monotonic() + 10
        while True:
            claim, is_held = await self._ledger.look(claim.id)
            if not is_held or claim.holder == visit.token:
                return claim
            self._check_open(visit)
            if claim.state == "paid":
                visit.admit(claim)
            elif time.monotonic() > patience:
                raise UnavailableError("settlement_unknown", f"It is still settling. {_RETRY}")
            await asyncio.sleep(pause := min(pause * 1.5, 0.25))

    def _attend(self, claim: Claim, visit: Visit) -> None:
        visit.attends = claim.id
        if visit.has_left:
            self._errands.start(self._note_leaving(claim.id, visit, False))

    async def _note_leaving(self, claim_id: str, visit: Visit, delivered: bool) -> None:
        try:
            await self._ledger.leave(claim_id, visit, delivered=delivered)
        except DBAPIError:
            log.exception("database_failed")
        finally:
            self._ledger.present.discard(visit.token)

    def _check_open(self, visit: Visit) -> None:
        if not self.is_open:
            raise UnavailableError("shutting_down", f"This server is stopping. {_RETRY}")
        if visit.has_left:
            raise _client_gone()


def _client_gone() -> UnavailableError:
    return UnavailableError("client_gone", "The client disconnected.")


def _draft(order: Order, payment: Payment, visit: Visit) -> Claim:
    return Claim(
        id=secrets.token_hex(16),
        network=payment.network,
        asset=payment.asset,
        payer=payment.payer,
        nonce=payment.nonce,
        amount=order.price,
        product=order.product,
        fingerprint=order.fingerprint,
        state="pending",
        created_at=time.time(),
        idempotency=visit.idempotency,
    )
