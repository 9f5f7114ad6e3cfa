"""Pages that cost the same however deep they are, and skip nothing when rows are added."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Row, Select, Table, tuple_

from app.store.db import Database

MAX_PAGE = 100


class Page(Struct, frozen=True):
    limit: int = 20
    after: tuple[float, str] | None = None
    """The time and id of the previous page's last row."""


async def newest_first(
    database: Database, query: Select[Any], table: Table, page: Page
) -> tuple[Sequence[Row[Any]], str | None]:
    """The rows, and the cursor of the next page if there is one."""
    when, row_id = table.c.created_at, table.c.id
    if page.after is not None:
        query = query.where(when <= page.after[0], tuple_(when, row_id) < page.after)
    rows = await database.rows(query.order_by(when.desc(), row_id.desc()).limit(page.limit + 1))
    if len(rows) <= page.limit:
        return rows, None
    return rows[:-1], cursor_after(rows[-2])


def cursor_after(row: Row[Any]) -> str:
    return f"{row.created_at!r}-{row.id}"
