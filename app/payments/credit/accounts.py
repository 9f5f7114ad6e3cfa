"""Prepaid accounts, and the grants that fill them."""

import secrets
import time

from sqlalchemy import BigInteger, Connection, bindparam, case, func, insert, select, update

from app.store.prepared import Prepared
from app.store.tables import accounts, grants

CREDIT = "credit"
"""The network and the asset of a claim that is paid from an account."""

_BALANCE = accounts.c.balance
_AMOUNT = bindparam("amount", type_=BigInteger)
_IS_TODAY = accounts.c.day == bindparam("today")
_SPENT_TODAY = case((_IS_TODAY, accounts.c.spent), else_=0)
_ADJUST = (
    update(accounts)
    .where(accounts.c.id == bindparam("account"), _BALANCE + _AMOUNT >= 0)
    .values(balance=_BALANCE + _AMOUNT)
    .returning(_BALANCE, accounts.c.spent)
)
_ADD = Prepared(_ADJUST)
_CHARGE = Prepared(_ADJUST.values(day=bindparam("today"), spent=_SPENT_TODAY - _AMOUNT))
_RETURN = Prepared(_ADJUST.values(spent=accounts.c.spent - case((_IS_TODAY, _AMOUNT), else_=0)))
DAY = 86400


def open_account(connection: Connection, account: str) -> None:
    connection.execute(insert(accounts).values(id=account, balance=0))


def balance_of(connection: Connection, account: str) -> int:
    return int(connection.execute(select(_BALANCE).where(accounts.c.id == account)).scalar_one())


def adjust(connection: Connection, account: str, amount: int) -> int | None:
    """Returns the new balance, or None if it would be below zero, and is then left as it was."""
    found = _ADD.run(connection, account=account, amount=amount)
    return found[0][0] if found else None


def charge(connection: Connection, account: str, amount: int, at: float) -> tuple[int, int] | None:
    """Returns the new balance and the day's spending, or None if the balance is too small."""
    found = _CHARGE.run(connection, account=account, amount=-amount, today=int(at // DAY))
    return (found[0][0], found[0][1]) if found else None


def uncharge(connection: Connection, account: str, amount: int, at: float) -> None:
    """Returns part of what was charged `at` that time to the account."""
    _RETURN.run(connection, account=account, amount=amount, today=int(at // DAY))


def spent_today(connection: Connection, account: str) -> int:
    spent = select(_SPENT_TODAY).where(accounts.c.id == account)
    return int(connection.execute(spent, {"today": int(time.time() // DAY)}).scalar_one())


def grant(connection: Connection, account: str, amount: int, claim: str | None) -> None:
    """Adds credit that `claim` paid for or, with None, that the operator gives."""
    adjust(connection, account, amount)
    row = {"id": secrets.token_hex(16), "account": account, "amount": amount, "claim": claim}
    connection.execute(insert(grants).values(created_at=time.time(), **row))


def take_back(connection: Connection, claim: str) -> int:
    """Takes away what is left of any credit that `claim` bought. Returns how much was not left."""
    bought = select(grants).where(grants.c.claim == claim, grants.c.amount > 0)
    if (found := connection.execute(bought.with_for_update()).first()) is None:
        return 0
    held = select(_BALANCE).where(accounts.c.id == found.account).with_for_update()
    if taken := min(connection.execute(held).scalar_one(), found.amount - found.withdrawn):
        this = update(grants).where(grants.c.id == found.id)
        connection.execute(this.values(withdrawn=found.withdrawn + taken))
        grant(connection, found.account, -taken, None)
    return int(found.amount - taken)


def ever_granted(connection: Connection, account: str) -> int:
    granted = select(func.sum(grants.c.amount)).where(grants.c.account == account)
    return int(connection.scalar(granted) or 0)


def unspent_credit(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(_BALANCE))) or 0)
