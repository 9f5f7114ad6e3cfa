"""Runs each purchase as a task that outlives its request, and notes how the request ended."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog
from sqlalchemy.exc import DBAPIError

from app.concurrency import BackgroundTasks, KeyedLock
from app.payments.attempt import Attempt
from app.payments.ledger.claims import Ledger
from app.payments.limits import Limits, try_again
from app.payments.order import Order
from app.payments.payment import Payment
from app.payments.purchase import Purchase, Sale

log = structlog.get_logger()

_RETRY_SECONDS = 0.5


class Purchases:
    def __init__(self, ledger: Ledger, settle_seconds: float) -> None:
        self._ledger, self._limits = ledger, Limits(settle_seconds)
        self._locks, self._tasks = KeyedLock(), BackgroundTasks()

    @property
    def is_open(self) -> bool:
        return self._limits.is_open

    def attempt(self, source: str, idempotency_key: str | None) -> Attempt:
        """The caller must `end` it."""
        return self._ledger.new_attempt(source, idempotency_key)

    def start(self, order: Order, payment: Payment, attempt: Attempt) -> asyncio.Task[Sale]:
        """The task fails with an ApiError, and has then ended the attempt."""
        purchase = Purchase(order, payment, attempt, self._ledger, self._limits)
        return self._tasks.start(self._run(purchase))

    def end(self, attempt: Attempt, *, delivered: bool = False) -> None:
        """`delivered`: the answer was written to a connected client. Only the first call counts."""
        if attempt.ending is None:
            attempt.ending = "delivered" if delivered else "undelivered"
            self._limits.release(attempt)
            if attempt.claim_id:
                self._tasks.start(self._write_until_done(self._ledger.note_ending, attempt))

    async def stored_result(self, claim_id: str) -> bytes | None:
        """It may not be paid for yet, so only a caller that was given it before may see it."""
        return await self._ledger.results.get(claim_id)

    def note_spooled(self, attempt: Attempt) -> None:
        """The sale's body is no longer in memory, or now counts against another budget."""
        self._limits.release_memory(attempt)

    def close(self) -> None:
        """From now on, no purchase starts work."""
        self._limits.is_open = False

    async def drain(self) -> None:
        self.close()
        await self._tasks.finish()

    async def _run(self, purchase: Purchase) -> Sale:
        attempt, payment = purchase.attempt, purchase.payment
        attempt.is_working = True
        try:
            self._limits.check_may_start(attempt)
            await payment.authenticate(purchase.order, attempt)
            # Copies of one payment line up here, and all but the first find its result stored.
            async with self._locks[payment.payer, payment.nonce]:
                return await purchase.complete()
        except Exception as error:
            self.end(attempt)
            if not isinstance(error, DBAPIError):
                raise
            log.exception("database_failed")
            if attempt.may_hold_claim:
                self._tasks.start(self._write_until_done(self._ledger.disown, attempt))
            raise try_again("database_failed", "The ledger is down.") from None
        finally:
            attempt.is_working = False

    async def _write_until_done(
        self, write: Callable[[Attempt], Awaitable[None]], attempt: Attempt
    ) -> None:
        """Until it is written, other replicas take the attempt for one that is still there."""
        while True:
            try:
                return await write(attempt)
            except DBAPIError:
                log.exception("database_failed")
                if not self.is_open:
                    return None
            await asyncio.sleep(_RETRY_SECONDS)
