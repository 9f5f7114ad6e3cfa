"""One paid request. JSON, server-sent events and MCP all buy through it."""

import asyncio
from typing import Any

from app.payments.attempt import Attempt
from app.payments.decision import RefundDueError, SettlementRefusedError
from app.payments.order import Order
from app.payments.payment import Payment
from app.payments.purchase import Sale
from app.payments.purchases import Purchases


class Checkout:
    """Starts the purchase. Whoever makes one must `end` it, through `delivery.tracked`."""

    def __init__(
        self, purchases: Purchases, order: Order, payment: Payment, attempt: Attempt
    ) -> None:
        self._purchases, self._attempt, self.payment = purchases, attempt, payment
        self.sale: asyncio.Task[Sale] = purchases.start(order, payment, attempt)
        """It goes on if its client leaves, so it is waited for and never cancelled."""

    def end(self, *, delivered: bool = False) -> None:
        self._purchases.end(self._attempt, delivered=delivered)

    async def is_paid(self) -> bool:
        """Waits until the money is in or the purchase is over."""
        either: list[asyncio.Future[Any]] = [self.sale, self._attempt.paid]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return self._attempt.paid.done()

    def receipt(self, version: int) -> dict[str, Any] | None:
        """x402's word on the transfer, or on its refusal, as far as the purchase has come."""
        if not self.sale.done():
            return self.payment.receipt(version, self._attempt.paid.result().tx or "")
        match self.sale.exception():
            case None:
                return self.payment.receipt(version, self.sale.result().claim.tx or "")
            case SettlementRefusedError(code=reason):
                return self.payment.receipt(version, reason=reason)
            case RefundDueError(tx=str(tx)):
                return self.payment.receipt(version, tx)
        return None
