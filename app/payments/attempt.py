"""An attempt: one request that tries to buy an order, or to collect one that is paid for."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Literal
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from app.hashing import hashed
from app.payments.claim import Claim
from app.store.replicas import Replica


class Attempt:
    def __init__(self, token: str, source: str, idempotency_key: str | None) -> None:
        self.token = token
        """Names this attempt, and its replica, in the ledger."""
        self.source = source
        """The caller's address, for rate limits."""
        self.idempotency = idempotency_key and hashed(idempotency_key)
        self.claim_id: str | None = None
        """The claim whose answer it waits for."""
        self.is_connected: Callable[[], bool] = lambda: True
        self.is_working = self.may_hold_claim = False
        self.ending: Literal["delivered", "undelivered"] | None = None
        self.paid: asyncio.Future[Claim] = asyncio.get_running_loop().create_future()
        """Done once the money is in. No output may leave before."""

    @property
    def has_left(self) -> bool:
        return self.ending is not None or not self.is_connected()

    def mark_paid(self, claim: Claim) -> None:
        if not self.paid.done():
            self.paid.set_result(claim)


class Attempts:
    """Tells whether the attempt that a claim names is still there. Another replica's attempts
    count as there for as long as that replica lives."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._numbers = replica, itertools.count()
        self._own: WeakValueDictionary[str, Attempt] = WeakValueDictionary()

    def new(self, source: str, idempotency_key: str | None) -> Attempt:
        attempt = Attempt(f"{self._replica.id}/{next(self._numbers)}", source, idempotency_key)
        return self._own.setdefault(attempt.token, attempt)

    def is_working(self, connection: Connection, token: str | None) -> bool:
        own = self._own.get(token or "")
        return own.is_working if own else self._is_elsewhere(connection, token)

    def is_waiting(self, connection: Connection, token: str | None) -> bool:
        """Also true of one that has its answer, until the ledger has noted the delivery."""
        if own := self._own.get(token or ""):
            return not own.has_left or own.ending == "delivered"
        return self._is_elsewhere(connection, token)

    def _is_elsewhere(self, connection: Connection, token: str | None) -> bool:
        replica = int(token.partition("/")[0]) if token else self._replica.id
        return replica != self._replica.id and self._replica.sees_alive(connection, replica)
