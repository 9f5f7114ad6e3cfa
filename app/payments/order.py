"""An order: what a purchase buys."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from app.payments.claim import Claim


class Unfulfillable(Struct, frozen=True):
    """The order can never be filled, so its payment goes back."""

    reason: str


class Fulfilled(Struct, frozen=True):
    body: bytes
    """A JSON object. It is stored and replayed, so it holds no secret."""
    cost: int
    """What to keep of the price that was reserved."""
    apply: Callable[[Connection], object] | None = None
    """Runs once, in the transaction that stores the body, and only if the money is in. It may
    return Unfulfillable, having changed nothing."""
    usage: dict[str, Any] = {}
    """For the ledger: a run's language, tier and run_ms."""


Work = Callable[[Claim], Awaitable[Fulfilled | Unfulfillable]]
"""Fills an order. An exception is a failure of ours, which leaves the result owed."""


class Order(ABC):
    product: str
    seconds: float = 0
    """The longest that the work can take."""
    secret = False
    """Whether the answer holds a secret, which a replayed payment never gets. Its stored body is
    never pruned."""
    reruns = 0
    """How often its work is done again, uncharged, for a result that went stale uncollected. It
    has a limit, since a caller can read most of an answer and then hang up."""
    metered: bool | None = False
    """Whether it is to cost what it uses. None leaves that to the payment."""

    def __init__(self, price: int, *request: object) -> None:
        """Retries are recognised by `request`, so its form must stay the same across releases."""
        self.price = price
        described = msgspec.msgpack.encode((self.product, request), order="deterministic")
        self.fingerprint = hashlib.sha256(described).hexdigest()

    def check_for_sale(self) -> None:  # noqa: B027
        """Raises ApiError to stop a new purchase. A retry of an earlier one is not asked."""

    @abstractmethod
    def reserve(self, payer: str) -> AbstractAsyncContextManager[Work]:
        """Holds what the work needs, so that nobody pays for what there is no room for."""

    def on_settlement_ended(self) -> None:  # noqa: B027
        """From now on, nothing keeps the work's result from being stored at once."""

    def on_spooled(self) -> None:  # noqa: B027
        """The attempt has failed, or its answer now counts against the spool's budget."""

    async def reveal(self, body: bytes) -> bytes:
        """The answer, from the stored body. A `secret` order makes a new secret each time."""
        return body


class DatabaseOrder(Order):
    """An order that needs no room, since all that it does is write to the database."""

    def reserve(self, payer: str) -> AbstractAsyncContextManager[Work]:
        return nullcontext(self.work)

    @abstractmethod
    async def work(self, claim: Claim) -> Fulfilled | Unfulfillable: ...
