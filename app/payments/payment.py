"""What a purchase is paid with. Each way to pay has a `Payment` and `Funds` in its own folder."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any

from eth_utils.address import to_checksum_address
from sqlalchemy import Connection

from app.chain.settlement import Paid, Settlement
from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.order import Order
from tollbox.contract.money import dollars
from tollbox.contract.x402.networks import Network


class Funds:
    """The money behind the claims of one way to pay. A retry may bring a payment of another way,
    so all that follows the claim is asked of this. Each connection is in a transaction."""

    async def resettle(self, claim: Claim) -> Settlement:
        """Gets the money of an unsettled claim, which may be on its way already. Never raises."""
        return Paid(claim.tx)

    def capture(self, connection: Connection, claim: Claim, cost: int) -> int:
        """Keeps `cost` of the claim's amount if it can return the rest. Returns what it kept."""
        return claim.amount

    def give_back(self, connection: Connection, claim: Claim) -> bool:
        """Returns a paid claim's whole amount at once, or False if it cannot."""
        return False


class AlreadyPaidError(Exception):
    """Someone else has submitted the payment, and its money has reached us with no claim."""

    def __init__(self, proof: bytes, tx: str | None, from_block: int) -> None:
        self.columns = {"proof": proof, "tx": tx, "from_block": from_block}


def too_little(wallet: str, network: Network, needed: int) -> str:
    """The message for a wallet that cannot pay."""
    address = to_checksum_address(wallet)
    return (
        f"The wallet holds less than ${dollars(needed)}: send USDC on {network.name} to {address}."
    )


class Claimant(ABC):
    """What the ledger asks of a payment. Each connection is in one of its transactions."""

    network: str
    asset: str
    payer: str
    nonce: str
    needs_durable_claim = True
    """Whether its claim must be on disk before the work starts, and not only with the result."""

    @abstractmethod
    def commit(self, connection: Connection, draft: Claim) -> Claim:
        """Binds the reserved money to a new claim, and returns the row to write."""

    def waive(self, connection: Connection) -> None:  # noqa: B027
        """Runs in place of `commit` when an earlier claim has already paid."""


class Receipts:
    """What an answer says of its payment."""

    def receipt(self, version: int, tx: str = "", reason: str = "") -> dict[str, Any] | None:
        """What x402 of that version tells the payer of a transfer, or of why there was none."""
        return None

    def answer_fields(self) -> dict[str, Any]:
        """What this way to pay adds to the answer."""
        return {}


class Payment(Claimant, Receipts):
    """One attempt's payment, with what a purchase asks of it, in that order. A check that fails
    raises ApiError, and has charged nothing."""

    identifier: str | None = None
    """x402's `payment-identifier`, which serves as an Idempotency-Key."""

    async def authenticate(self, order: Order, attempt: Attempt) -> None:
        """Checks that it comes from its payer, and is meant for us."""

    async def check_unspent(self, attempt: Attempt) -> None:
        """Checks that it is unexpired and unused, so that it was not copied from the chain."""

    @abstractmethod
    def reserve(self, ceiling: int, attempt: Attempt) -> AbstractAsyncContextManager[None]:
        """Checks that it can pay `ceiling`, and sets that aside from the payer's other calls.
        It may raise AlreadyPaidError."""

    async def settle(self, claim: Claim) -> Settlement:
        """Gets the money of the unsettled claim that `commit` has just made. Never raises."""
        return Paid(claim.tx)

    async def on_sale(self, claim: Claim) -> None:
        """Tells it which claim answers the request: its own, or an earlier one."""
