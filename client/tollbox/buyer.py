"""Makes purchases within a spend cap, and retries each without paying for it twice."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

from tollbox.answers import Answer
from tollbox.challenge import read_option
from tollbox.contract.money import dollars
from tollbox.errors import SpendCapError, TollboxError, UnfinishedError
from tollbox.methods import Headers, Method

Exchange = Callable[[Headers], Answer]
"""Sends one request, with these further headers. Raises TollboxError if no answer comes."""

TRIES = 6
_QUOTE_SECONDS = 60
log = logging.getLogger(__name__)


def idempotency_key(given: str | None) -> str:
    if given and not re.fullmatch("[!-~]([ -~]*[!-~])?", given):
        message = "an idempotency key must be one line of ASCII, with no space at either end"
        raise TollboxError("invalid_key", message)
    return given or secrets.token_hex(16)


def retried(exchange: Exchange, key: str) -> Answer:
    """Sends a request under `key` until trying again would not change its answer, or for TRIES.

    If all fail, a failure that leaves the charge unknown counts above a refusal."""
    failures: list[Answer] = []
    for number in range(TRIES):
        time.sleep(min(2**number - 1, 8))
        try:
            answer = exchange({"Idempotency-Key": key})
        except TollboxError as error:
            answer = Answer(error.status, {"code": error.code, "message": error.message})
        if not answer.may_change:
            return answer
        failures.append(answer)
        if number + 1 < TRIES:
            log.info("Trying again after %r", str(answer.error()))
    return min(reversed(failures), key=lambda each: each.is_refusal)


def finished(answer: Answer, key: str) -> dict[str, Any]:
    if answer.may_change:
        raise UnfinishedError(answer.error(), key)
    return answer.checked()


def paid(exchange: Exchange, method: Method, pay: Callable[[], Headers], key: str) -> Answer:
    """Sends a payment, and a corrected one if the answer asks for that."""
    for _ in range(method.most_payments):
        payment = pay()
        answer = retried(lambda headers: exchange(headers | payment), key)  # noqa: B023
        if not method.wants_new_payment(answer, key):
            break
    return answer


class Buyer:
    """Threads may share one. Amounts are in USDC's units."""

    def __init__(self, max_price: int) -> None:
        self.max_price = max_price
        self.spent = 0
        self._unfinished: dict[str, int] = {}
        """What `spent` holds for purchases whose fate is unknown, by their keys."""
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
        key, cap = idempotency_key(key), max_price or self.max_price
        challenge, price = self.quote(exchange, method, kind)
        if not 0 <= price <= cap:
            above = f"above the cap of ${dollars(cap)} for one purchase: raise the cap"
            raise SpendCapError("over_max_price", f"this costs ${dollars(price)}, {above}", price)
        with method.turn:
            answer = paid(exchange, method, lambda: method.pay(challenge, key), key)
            cost = method.end(answer, key, price)
        with self._counting:
            self.spent += cost - self._unfinished.pop(key, 0)
            if answer.may_change and cost:
                self._unfinished[key] = cost
        if not answer.is_success:
            self._quotes.pop(kind, None)
        return finished(answer, key)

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
            return challenge, read_option(challenge, method.scheme).offer.price
        except ValueError as error:
            raise TollboxError("no_terms", str(error)) from None
