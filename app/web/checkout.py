"""One paid request. JSON, server-sent events and MCP all buy through it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from app.payments.attempt import Attempt
from app.payments.decision import RefundDueError, SettlementRefusedError
from app.payments.order import Order
from app.payments.payment import Payment, Receipts
from app.payments.purchase import Sale
from app.payments.purchases import Purchases

T = TypeVar("T")


class Checkout(Generic[T]):
    """Starts the purchase. Whoever makes one must `end` it, through `delivery.tracked`."""

    def __init__(
        self,
        purchases: Purchases,
        order: Order,
        payment: Payment,
        attempt: Attempt,
        present: Callable[[Sale, Receipts], Awaitable[T]],
    ) -> None:
        """`present` makes the answer, and nothing else keeps the sale's body."""
        self._purchases, self._attempt, self._payment = purchases, attempt, payment
        self._tx: str | None = None
        self.answer = asyncio.create_task(
            self._answer(purchases.start(order, payment, attempt), present)
        )
        """It goes on if its client leaves, so it is waited for and never cancelled."""
        self.answer.add_done_callback(lambda _: order.on_spooled())

    async def _answer(
        self, selling: Awaitable[Sale], present: Callable[[Sale, Receipts], Awaitable[T]]
    ) -> T:
        try:
            sale = await selling
            self._tx = sale.claim.tx
            return await present(sale, self._payment)
        except Exception:
            self.end()
            raise
        finally:
            self._purchases.note_spooled(self._attempt)

    def end(self, *, delivered: bool = False) -> None:
        self._purchases.end(self._attempt, delivered=delivered)

    async def is_paid(self) -> bool:
        """Waits until the money is in or the purchase is over."""
        either: list[asyncio.Future[Any]] = [self.answer, self._attempt.paid]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return self._attempt.paid.done()

    def receipt(self, version: int) -> dict[str, Any] | None:
        """x402's word on the transfer, or on its refusal, as far as the purchase has come."""
        if not self.answer.done():
            return self._payment.receipt(version, self._attempt.paid.result().tx or "")
        match self.answer.exception():
            case None:
                return self._payment.receipt(version, self._tx or "")
            case SettlementRefusedError(code=reason):
                return self._payment.receipt(version, reason=reason)
            case RefundDueError(tx=str(tx)):
                return self._payment.receipt(version, tx)
        return None
