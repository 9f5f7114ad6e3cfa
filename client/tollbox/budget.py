"""The most that a client may give a server the means to take."""

import threading

from tollbox.contract.money import dollars
from tollbox.errors import SpendCapError


class Budget:
    """Threads may share one. Amounts are in USDC's units."""

    def __init__(self, limit: int | None) -> None:
        self._limit, self._taken = limit, 0
        self._held: dict[str, int] = {}
        self._counting = threading.RLock()

    def take(self, amount: int, what: str = "this") -> None:
        """Comes before the signature that lets `amount` more be taken."""
        with self._counting:
            if amount and self._limit is not None and self._taken + amount > self._limit:
                taken = f"${dollars(self._taken)} of the budget of ${dollars(self._limit)} is taken"
                message = f"{what} costs ${dollars(amount)}, and {taken}: raise the budget"
                raise SpendCapError("over_budget", message, amount)
            self._taken += amount

    def hold(self, key: str, price: int) -> None:
        """Takes the price of a purchase from credit once, however often that is repeated."""
        with self._counting:
            if key not in self._held:
                self.take(price)
                self._held[key] = price

    def settle(self, key: str, cost: int) -> None:
        """Counts what that purchase cost in place of its price."""
        with self._counting:
            self._taken += cost - self._held.pop(key, 0)
