"""Prepaid accounts, and the grants that fill them."""

import secrets
import time

from sqlalchemy import Connection, bindparam, func, insert, select, update

from app.store.prepared import Prepared
from app.store.tables import accounts, grants

CREDIT = "credit"
"""The network and the asset of a claim that is paid from an account."""

_BALANCE = accounts.c.balance
_ADD = Prepared(
    update(accounts)
    .where(accounts.c.id == bindparam("account"), _BALANCE + bindparam("amount") >= 0)
    .values(balance=_BALANCE + bindparam("amount"))
    .returning(_BALANCE)
)


def open_account(connection: Connection, account: str) -> None:
    connection.execute(insert(accounts).values(id=account, balance=0))


def balance_of(connection: Connection, account: str) -> int:
    return int(connection.execute(select(_BALANCE).where(accounts.c.id == account)).scalar_one())


def adjust(connection: Connection, account: str, amount: int) -> int | None:
    """Returns the new balance, or None if it would be below zero, and is then left as it was."""
    found = _ADD.run(connection, account=account, amount=amount)
    return found[0][0] if found else None


def grant(connection: Connection, account: str, amount: int, claim: str | None) -> None:
    """Adds credit that `claim` paid for or, with None, that the operator gives."""
    adjust(connection, account, amount)
    row = {"id": secrets.token_hex(16), "account": account, "amount": amount, "claim": claim}
    connection.execute(insert(grants).values(created_at=time.time(), **row))


def ever_granted(connection: Connection, account: str) -> int:
    granted = select(func.sum(grants.c.amount)).where(grants.c.account == account)
    return int(connection.scalar(granted) or 0)


def unspent_credit(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(_BALANCE))) or 0)
