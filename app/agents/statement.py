"""An agent's charges, top-ups and withdrawals, newest first."""

import csv
import io
from typing import Any

import msgspec
from eth_utils.address import to_checksum_address
from sqlalchemy import Row, select, text

from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.paging import Page, cursor_after, newest_first
from app.store.tables import claims, grants
from app.units import iso
from tollbox.contract.keys import Entry
from tollbox.contract.money import UNITS_PER_DOLLAR

_CHARGES = select(claims).where(text("asset = 'credit'"), c.state == "paid")
_GRANTS = select(grants, c.payer, c.tx, c.refund_tx).outerjoin(claims, c.id == grants.c.claim)


def _charge(row: Row[Any]) -> Entry:
    return Entry(
        row.id,
        iso(row.created_at),
        "charge" if row.stored_at else "reserved",
        -row.amount / UNITS_PER_DOLLAR,
        product=row.product,
        execution_id=f"exec_{row.id}" if row.product.endswith("run") else None,
        language=row.language,
        tier=row.tier,
        run_time=row.run_ms,
        metered=bool(row.metered),
        wallet=None,
        transaction=None,
    )


def _grant(row: Row[Any]) -> Entry:
    return Entry(
        row.id,
        iso(row.created_at),
        "withdrawal" if row.amount < 0 else "topup" if row.claim else "gift",
        row.amount / UNITS_PER_DOLLAR,
        product=None,
        execution_id=None,
        language=None,
        tier=None,
        run_time=None,
        metered=None,
        wallet=row.payer and to_checksum_address(row.payer),
        transaction=row.refund_tx if row.amount < 0 else row.tx,
    )


async def statement(database: Database, account: str, page: Page) -> tuple[list[Entry], str | None]:
    """A page of entries, and the cursor of the next if there is one."""
    found, has_more = [], False
    for query, table, describe in (
        (_CHARGES.where(c.payer == account), claims, _charge),
        (_GRANTS.where(grants.c.account == account), grants, _grant),
    ):
        rows, cursor = await newest_first(database, query, table, page)
        found += [(row, describe) for row in rows]
        has_more |= cursor is not None
    found.sort(key=lambda each: (each[0].created_at, each[0].id), reverse=True)
    shown = found[: page.limit]
    entries = [describe(row) for row, describe in shown]
    return entries, cursor_after(shown[-1][0]) if has_more or found != shown else None


def as_csv(entries: list[Entry]) -> str:
    """No column holds a caller's own text, so none can become a spreadsheet's formula."""
    sheet = csv.DictWriter(written := io.StringIO(), Entry.__struct_encode_fields__)
    sheet.writeheader()
    sheet.writerows(
        msgspec.to_builtins(each) | {"amount": f"{each.amount:.6f}"} for each in entries
    )
    return written.getvalue()
