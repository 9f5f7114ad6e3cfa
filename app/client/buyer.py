"""Makes purchases within a spend cap, and retries each without paying for it twice."""

import secrets
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from app.client import payer
from app.client.answers import Answer, SpendCapError, TollboxError, UnfinishedError
from app.client.methods import Headers, Method
from app.units import UNITS_PER_DOLLAR, dollars

Exchange = Callable[[Headers], Answer]
"""Sends one request, with these further headers. Raises TollboxError if no answer comes."""

TRIES = 6
_NEW_PAYMENTS = 2
_QUOTE_SECONDS = 60


class Buyer:
    """Threads may share one. Amounts are in USDC's units."""

    def __init__(self, max_price: int, budget: int | None) -> None:
        self.max_price, self._budget = max_price, budget
        self.spent = 0
        """A purchase whose fate is unknown counts at its full price."""
        self._counting = threading.Lock()
        self._quotes: dict[Hashable, tuple[float, Any]] = {}

    def buy(
        self,
        exchange: Exchange,
        method: Method,
        kind: Hashable,
        key: str | None = None,
        max_price: int | None = None,
    ) -> dict[str, Any]:
        """Requests of one `kind` have one price. `key` is the Idempotency-Key."""
        challenge, price = self.quote(exchange, method, kind)
        self._reserve(price, max_price or self.max_price)
        with method.turn:
            answer = self.send(exchange, method, lambda: method.pay(challenge), key)
        if answer.status >= 300:
            self._quotes.pop(kind, None)
        # A refusal costs nothing, but for a refund that is due, whose money has left for now.
        if answer.status < 500:
            run = answer.body.get("structuredContent", answer.body)
            charged = round(run.get("charged", price / UNITS_PER_DOLLAR) * UNITS_PER_DOLLAR)
            with self._counting:
                self.spent -= price - (min(max(charged, 0), price) if answer.status < 300 else 0)
        return answer.checked()

    def quote(self, exchange: Exchange, method: Method, kind: Hashable) -> tuple[Any, int]:
        """The terms and the price. Asking costs nothing, and lets the cap apply to credit too."""
        until, challenge = self._quotes.get(kind, (0, None))
        if until < time.monotonic():
            if (answer := exchange({})).status != 402:
                answer.checked()
                raise TollboxError("no_terms", "the server asks for no payment: check the URL")
            challenge = answer.challenge
            self._quotes[kind] = (time.monotonic() + _QUOTE_SECONDS, challenge)
        try:
            return challenge, payer.read_option(challenge, method.scheme)[1].price
        except ValueError as error:
            raise TollboxError("no_terms", str(error)) from None

    def send(
        self, exchange: Exchange, method: Method, pay: Callable[[], Headers], key: str | None = None
    ) -> Answer:
        """Returns the first answer that trying again would not change."""
        key, payment = key or secrets.token_hex(16), pay()
        failures = renewals = 0
        while True:
            try:
                answer = exchange(payment | {"Idempotency-Key": key})
            except TollboxError as error:
                failure = error
            else:
                if method.wants_new_payment(answer) and renewals < _NEW_PAYMENTS:
                    payment, renewals = pay(), renewals + 1
                    continue
                if not answer.may_change:
                    return answer
                failure = answer.error()
            if (failures := failures + 1) == TRIES:
                raise UnfinishedError(failure, key)
            time.sleep(min(2**failures - 1, 8))

    def _reserve(self, price: int, max_price: int) -> None:
        costs = f"this costs ${dollars(price)}"
        if not 0 <= price <= max_price:
            message = f"{costs}, above the cap of ${dollars(max_price)} for one purchase"
            raise SpendCapError("over_max_price", message, price)
        with self._counting:
            if self._budget is not None and self.spent + price > self._budget:
                spent = f"${dollars(self.spent)} of the budget of ${dollars(self._budget)} is spent"
                raise SpendCapError("over_budget", f"{costs}, and {spent}", price)
            self.spent += price
