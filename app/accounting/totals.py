"""What the ledger adds up to, for the operator."""

import csv
import math
from datetime import UTC, datetime
from typing import Any, TextIO

from sqlalchemy import ColumnElement, Connection, Row, func, select

from app.payments.claim import RECEIVED
from app.payments.credit.accounts import CREDIT
from app.payments.credit.withdrawals import WITHDRAWAL
from app.payments.ledger.rows import IS_DUE, c
from app.store.tables import refunds
from tollbox.contract.money import dollars

_CAN_BE_HAD = c.pruned_at.is_(None) | (c.reruns_left > 0)
ATTENTION: dict[str, ColumnElement[bool]] = {
    "owed": c.delivered_at.is_(None) & (c.state == "paid") & _CAN_BE_HAD,
    "unknown": c.check_at.is_not(None) & (c.state == "pending"),
    "unexplained": c.delivered_at.is_(None) & (c.state == "unexplained"),
    "refund due": IS_DUE,
}
TOTALS: dict[str, ColumnElement[bool]] = {
    "revenue": c.state.in_(RECEIVED) & c.network.not_in((CREDIT, WITHDRAWAL)),
    "spent from credit": (c.state == "paid") & (c.network == CREDIT),
    **ATTENTION,
    "refunded": c.state == "refunded",
    "lost to reorgs": c.state == "lost",
}
_EXPORTED = ("id", "network", "payer", "nonce", "product", "state", "tx", "failures", "refund_tx")
_TIMES = ("created_at", "paid_at", "delivered_at")
_USAGE = ("language", "tier", "run_ms")


def between(first: datetime | None, last: datetime | None) -> ColumnElement[bool]:
    """The claims of the days from `first` to `last`, both included, in UTC."""
    start = first.replace(tzinfo=UTC).timestamp() if first else 0
    end = last.replace(tzinfo=UTC).timestamp() + 86400 if last else math.inf
    return (c.created_at >= start) & (c.created_at < end)


def usage(connection: Connection, which: ColumnElement[bool]) -> list[tuple[Any, ...]]:
    """For each language and tier: how many runs, their milliseconds, and their charges."""
    query = select(c.language, c.tier, func.count(), func.sum(c.run_ms), func.sum(c.amount))
    query = query.where(which, c.language.is_not(None), c.state == "paid")
    query = query.group_by(c.language, c.tier).order_by(c.language, c.tier)
    return [tuple(row) for row in connection.execute(query)]


def total(connection: Connection, which: ColumnElement[bool]) -> tuple[int, int]:
    """How many claims, and their amount."""
    query = select(func.count(), func.coalesce(func.sum(c.amount), 0)).where(which)
    count, amount = connection.execute(query).one()
    return count, int(amount)


def listed(connection: Connection, which: ColumnElement[bool], most: int) -> list[Row[Any]]:
    query = select(c.id, c.payer, c.amount).where(which).order_by(c.created_at).limit(most)
    return list(connection.execute(query))


def is_being_refunded(connection: Connection, claim_id: str) -> bool:
    """Whether the refund wallet has signed a refund that has not expired unused."""
    return bool(connection.scalar(select(refunds.c.claim).where(refunds.c.claim == claim_id)))


def export(connection: Connection, file: TextIO, which: ColumnElement[bool]) -> None:
    """No column holds a caller's own text, so none can become a spreadsheet's formula."""
    sheet = csv.writer(file)
    sheet.writerow((*_EXPORTED, "dollars", *_TIMES, *_USAGE))
    query = select(*(c[name] for name in (*_EXPORTED, "amount", *_TIMES, *_USAGE)))
    query = query.where(which).order_by(c.created_at)
    for row in connection.execute(query.execution_options(yield_per=1000)):
        moments = (getattr(row, name) for name in _TIMES)
        times = (at and datetime.fromtimestamp(at, UTC).isoformat() for at in moments)
        sheet.writerow((*row[: len(_EXPORTED)], dollars(row.amount), *times, *row[-len(_USAGE) :]))
