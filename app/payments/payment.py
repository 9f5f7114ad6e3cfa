"""A payment: what a purchase is paid with. Each way to pay implements it in its own folder."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from sqlalchemy import Connection

from app.chain.settlement import Paid, Settlement
from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.order import Order


class Returnable(Protocol):
    """As much of a payment as it takes to let go of a claim whose request has gone."""

    def give_back(self, connection: Connection, claim: Claim) -> bool: ...


class Payment(ABC):
    """A check that fails raises ApiError, and has charged nothing. The methods that take a
    connection run inside one of the ledger's transactions."""

    network: str
    asset: str
    payer: str
    nonce: str
    needs_durable_claim = True
    """Whether its claim must be on disk before the work starts, and not only with the result."""

    def bind(self, order: Order, attempt: Attempt) -> None:  # noqa: B027
        """Comes first, and tells it what it is to buy."""

    async def authenticate(self, attempt: Attempt) -> None:  # noqa: B027
        """Checks that it comes from its payer, and is meant for us."""

    async def check_unspent(self, attempt: Attempt) -> None:  # noqa: B027
        """Checks that it is unexpired and unused, so that it was not copied from the chain."""

    @abstractmethod
    def reserve(self, ceiling: int, attempt: Attempt) -> AbstractAsyncContextManager[None]:
        """Checks that it can pay `ceiling`, and sets that aside from the payer's other calls."""

    @abstractmethod
    def commit(self, connection: Connection, draft: Claim) -> Claim:
        """Binds the reserved money to a new claim, and returns the row to write."""

    def waive(self, connection: Connection) -> None:  # noqa: B027
        """Runs in place of `commit` when an earlier claim has already paid."""

    async def settle(self, claim: Claim) -> Settlement:
        """Gets the money of the unsettled claim that `commit` has just made. Never raises."""
        return Paid(claim.tx)

    async def resettle(self, claim: Claim) -> Settlement:
        """Gets the money of an earlier claim of this payer, which may be on its way already."""
        return Paid(claim.tx)

    def capture(self, connection: Connection, claim: Claim, cost: int) -> int:
        """Keeps `cost` of the claim's amount if it can return the rest. Returns what it kept."""
        return claim.amount

    def give_back(self, connection: Connection, claim: Claim) -> bool:
        """Returns a paid claim's whole amount at once, or False if it cannot."""
        return False

    async def on_sale(self, claim: Claim) -> None:  # noqa: B027
        """Tells it which claim answers the request: its own, or an earlier one."""

    def receipt(self, version: int, tx: str = "", reason: str = "") -> dict[str, Any] | None:
        """What x402 of that version tells the payer of a transfer, or of why there was none."""
        return None

    def annotate(self, body: bytes) -> bytes:
        """The answer, with any fields that this way to pay adds."""
        return body
