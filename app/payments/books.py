"""What the ledger adds up to, and whether the chain agrees."""

import csv
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TextIO

from eth_utils.address import to_checksum_address
from sqlalchemy import ColumnElement, Connection, Row, func, select, update

from app.payments.authorization import word
from app.payments.chain import TRANSFER, USED, Chain, topic
from app.payments.claim import CREDIT, MAX_FAILURES
from app.settings import dollars
from app.store.database import Database
from app.store.tables import accounts, claims, grants

c = claims.c
_TRANSFERRED = (c.state == "paid") & (c.network != CREDIT)
_WAITING = _TRANSFERRED & c.delivered_at.is_(None)
ATTENTION: dict[str, ColumnElement[bool]] = {
    "owed": _WAITING & c.pruned_at.is_(None) & (c.failures < MAX_FAILURES),
    "unknown": c.check_at.is_not(None) & (c.state == "pending"),
    "refund due": _WAITING & (c.failures >= MAX_FAILURES) & c.refund_tx.is_(None),
}
TOTALS: dict[str, ColumnElement[bool]] = {
    "revenue": _TRANSFERRED,
    "spent from credit": (c.state == "paid") & (c.network == CREDIT),
    **ATTENTION,
    "refunded": c.refund_tx.is_not(None),
    "lost to reorgs": c.state == "lost",
}
_EXPORTED = ("id", "network", "payer", "nonce", "product", "state", "tx", "failures", "refund_tx")
_TIMES = ("created_at", "paid_at", "delivered_at")


def total(connection: Connection, which: ColumnElement[bool]) -> tuple[int, int]:
    """How many claims, and their amount."""
    query = select(func.count(), func.coalesce(func.sum(c.amount), 0)).where(which)
    count, amount = connection.execute(query).one()
    return count, int(amount)


def unspent_credit(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(accounts.c.balance))) or 0)


def listed(connection: Connection, which: ColumnElement[bool], most: int) -> list[Row[Any]]:
    query = select(c.id, c.payer, c.amount).where(which).order_by(c.created_at).limit(most)
    return list(connection.execute(query))


def mark_refunded(connection: Connection, claim_id: str, tx: str) -> bool:
    due = update(claims).where(c.id == claim_id, ATTENTION["refund due"])
    return bool(connection.execute(due.values(refund_tx=tx)).rowcount)


def export(connection: Connection, file: TextIO) -> None:
    """No column holds a caller's own text, so none can become a spreadsheet's formula."""
    sheet = csv.writer(file)
    sheet.writerow((*_EXPORTED, "dollars", *_TIMES))
    query = select(*(c[name] for name in (*_EXPORTED, "amount", *_TIMES))).order_by(c.created_at)
    for row in connection.execute(query.execution_options(yield_per=1000)):
        times = (at and datetime.fromtimestamp(at, UTC).isoformat() for at in row[-len(_TIMES) :])
        sheet.writerow((*row[: len(_EXPORTED)], dollars(row.amount), *times))


async def audit(database: Database, chain: Chain, payee: str) -> list[str]:
    """Every difference between the ledger and the chain, and within the credit accounts."""
    ours = c.network == chain.network.caip2
    started = time.time()
    last = await chain.number("eth_blockNumber")
    [(first,)] = await database.rows(select(func.min(c.from_block)).where(ours))
    arrived = await _transfers(chain, payee, max(0, last - 2000) if first is None else first, last)
    differences = []
    columns = (c.id, c.payer, c.nonce, c.amount, c.state, c.tx, c.paid_at, c.delivered_at)
    for claim in await database.rows(select(*columns).where(ours)):
        transfer = arrived.pop((claim.payer, claim.nonce), None)
        if claim.state == "paid" and transfer != (claim.tx, claim.amount):
            if claim.paid_at < started:  # A later one is in a block that was not scanned.
                differences.append(f"{claim.id} is paid, but the chain has no such transfer")
        elif claim.state != "paid" and transfer:
            differences.append(f"{claim.id} is {claim.state}, but {transfer[0]} paid it")
        elif claim.state != "alias" and not transfer and claim.delivered_at:
            differences.append(f"{claim.id} was served, but is {claim.state}")
    for (payer, _), (tx, amount) in arrived.items():
        sender = to_checksum_address(payer)
        differences.append(f"{tx} brought ${dollars(amount)} from {sender}, and bought nothing")
    return differences + await database.read(lambda db: list(_credit_differences(db)))


async def _transfers(
    chain: Chain, payee: str, first: int, last: int
) -> dict[tuple[str, str], tuple[str, int]]:
    """(transaction, amount) by (payer, nonce). A plain transfer's place stands in for a nonce."""
    found = {}
    async for log in chain.logs([TRANSFER, None, topic(word(payee))], first, last):
        tx, index = log["transactionHash"], int(log["logIndex"], 16)
        receipt = await chain.receipt(tx) or {"logs": []}
        nonces = (
            each["topics"][2]
            for each in receipt["logs"]
            if int(each["logIndex"], 16) == index - 1
            and (each["address"], each["topics"][:1]) == (log["address"], [USED])
        )
        if amount := int(log["data"], 16):  # Spam comes as transfers of nothing.
            found[f"0x{log['topics'][1][-40:]}", next(nonces, f"{tx}/{index}")] = (tx, amount)
    return found


def _credit_differences(connection: Connection) -> Iterator[str]:
    given = select(grants.c.account, func.sum(grants.c.amount).label("amount"))
    granted = given.group_by(grants.c.account).subquery()
    used = select(c.payer, func.sum(c.amount).label("amount")).where(TOTALS["spent from credit"])
    spent = used.group_by(c.payer).subquery()
    expected = func.coalesce(granted.c.amount, 0) - func.coalesce(spent.c.amount, 0)
    wrong = (
        select(accounts.c.id, accounts.c.balance, expected)
        .outerjoin(granted, granted.c.account == accounts.c.id)
        .outerjoin(spent, spent.c.payer == accounts.c.id)
        .where(accounts.c.balance != expected)
    )
    for account, balance, right in connection.execute(wrong):
        yield f"{account} holds ${dollars(balance)}, but its history gives ${dollars(int(right))}"
    backed = (c.id == grants.c.claim) & (c.amount == grants.c.amount) & _TRANSFERRED
    unbacked = select(grants.c.account).outerjoin(claims, backed)
    for account in connection.scalars(unbacked.where(grants.c.claim.is_not(None), c.id.is_(None))):
        yield f"{account} has credit that no payment backs"
