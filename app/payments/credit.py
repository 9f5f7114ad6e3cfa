"""Paying from a prepaid account. The debit and the claim are one transaction."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import Connection, bindparam, func, insert, select, update

from app.payments.claim import CREDIT, Claim
from app.payments.order import Payment, Visit
from app.payments.settlement import Paid, Settlement
from app.refusals import UnpaidError
from app.settings import dollars
from app.store.database import Database
from app.store.tables import accounts, grants

_DEBIT = (
    update(accounts)
    .where(accounts.c.id == bindparam("account"), accounts.c.balance >= bindparam("price"))
    .values(balance=accounts.c.balance - bindparam("price"))
    .returning(accounts.c.balance)
)


def ever_granted(connection: Connection, account: str) -> int:
    return int(
        connection.scalar(select(func.sum(grants.c.amount)).where(grants.c.account == account)) or 0
    )


class NoCreditError(UnpaidError):
    def __init__(self, price: int) -> None:
        super().__init__(
            "insufficient_credit",
            f"Your balance is below the ${dollars(price)} that this costs. Top up with "
            'POST /api/agents/topup {"amount": 0.10}, sending your key and paying through x402.',
        )


def open_account(connection: Connection, account: str) -> None:
    connection.execute(insert(accounts).values(id=account, balance=0))


def grant(connection: Connection, account: str, amount: int, claim: str | None) -> None:
    """Adds credit that `claim` paid for or, with None, that the operator gives."""
    raised = update(accounts).values(balance=accounts.c.balance + amount)
    connection.execute(raised.where(accounts.c.id == account))
    row = {"id": secrets.token_hex(16), "account": account, "amount": amount, "claim": claim}
    connection.execute(insert(grants).values(created_at=time.time(), **row))


class CreditPayment(Payment):
    network = asset = CREDIT

    def __init__(self, database: Database, account: str, balance: int) -> None:
        self._database, self.payer, self.nonce = database, account, secrets.token_hex(16)
        self.balance = balance
        """As last seen: after the debit, if there was one."""

    async def authenticate(self, visit: Visit) -> None:
        """The key that led to this account did that."""

    async def check_unspent(self, visit: Visit) -> None:
        """It is never on a chain."""

    @asynccontextmanager
    async def funded(self, price: int, visit: Visit) -> AsyncIterator[None]:
        if self.balance < price:  # A failed call's debit may have come back since it was read.
            await self._database.read(self._read_balance)
        if self.balance < price:
            raise NoCreditError(price)
        yield

    def charge(self, connection: Connection, claim: Claim) -> bool:
        left = connection.scalar(_DEBIT, {"account": self.payer, "price": claim.amount})
        if left is None:
            raise NoCreditError(claim.amount)
        self.balance = left
        claim.state, claim.paid_at = "paid", time.time()
        return True

    def waive(self, connection: Connection) -> None:
        self._read_balance(connection)

    async def settle(self, claim: Claim, *, again: bool) -> Settlement:
        return Paid(None)

    def _read_balance(self, connection: Connection) -> None:
        left = select(accounts.c.balance).where(accounts.c.id == self.payer)
        self.balance = connection.execute(left).scalar_one()
