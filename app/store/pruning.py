"""Deletes results and recorded runs: when they expire, or early to make room."""

import functools
import time
from collections import Counter
from collections.abc import Iterable

from sqlalchemy import (
    Connection,
    Table,
    case,
    delete,
    func,
    literal,
    select,
    union_all,
    update,
)

from app.store import budget
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import claims, results, runs
from app.units import MIB

# A batch is one transaction, for which every purchase waits.
_BATCH_ROWS, _BATCH_BYTES = 200, 2 * MIB
_MOST_AT_ONCE = 50_000
# The order in which one payer's things go.
_DELIVERED, _RECORD, _OWED = range(3)
# An owed result goes only when no payer with a tenth as much has anything else to lose. If it
# went last of all, whoever hangs up could push out every small buyer's results.
_OWED_WEIGHT = 10

_EXPIRING = {
    results: select(results.c.id, func.length(results.c.body).label("size"), claims.c.payer)
    .join(claims, claims.c.id == results.c.id)
    .where(results.c.expires_at.is_not(None)),
    runs: select(runs.c.id, func.length(runs.c.detail), runs.c.agent).where(
        runs.c.expires_at.is_not(None)
    ),
}
_TURN = case((claims.c.delivered_at.is_(None), _OWED), else_=_DELIVERED)
_ALL = union_all(
    _EXPIRING[results].add_columns(_TURN.label("turn"), results.c.expires_at),
    _EXPIRING[runs].add_columns(literal(_RECORD), runs.c.expires_at),
).subquery()
# What its payer still holds when a thing is the next of theirs to go.
_HELD = func.sum(_ALL.c.size).over(
    partition_by=_ALL.c.payer,
    order_by=(_ALL.c.turn.desc(), _ALL.c.expires_at.desc()),
    rows=(None, 0),
)
_HEAVIEST_FIRST = (
    select(_ALL.c.id, _ALL.c.size, _ALL.c.turn)
    .order_by((_HELD * case((_ALL.c.turn == _OWED, 1), else_=_OWED_WEIGHT)).desc())
    .limit(_MOST_AT_ONCE)
)


def lock_for_removal(connection: Connection) -> None:
    """For every transaction that deletes what the budget counts, or changes its kind."""
    lock_for_transaction(connection, "results")


async def remove_expired(database: Database, table: Table) -> None:
    """`table` is `results` or `runs`."""
    expired = _EXPIRING[table].where(table.c.expires_at < time.time()).limit(_BATCH_ROWS)
    while found := await database.rows(expired.order_by(table.c.expires_at)):
        await _remove(database, table, (row[:2] for row in found))


async def evict(database: Database, size: int) -> None:
    """Frees `size` bytes, from the payers who hold the most."""
    chosen: dict[Table, list[tuple[str, int]]] = {results: [], runs: []}
    for item_id, item_size, turn in await database.rows(_HEAVIEST_FIRST):
        if size > 0:
            chosen[runs if turn == _RECORD else results].append((item_id, item_size))
            size -= item_size
    for table, items in chosen.items():
        await _remove(database, table, items)


async def _remove(database: Database, table: Table, items: Iterable[tuple[str, int]]) -> None:
    batches: list[list[str]] = []
    room = 0
    for item_id, size in items:
        if room <= 0 or len(batches[-1]) == _BATCH_ROWS:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(item_id)
        room -= size
    for ids in batches:
        await database.write(functools.partial(_remove_batch, table, ids))


def _remove_batch(table: Table, ids: list[str], connection: Connection) -> None:
    lock_for_removal(connection)
    # Since they were chosen, another replica may have removed one, or a post may have kept it.
    found = connection.execute(_EXPIRING[table].where(table.c.id.in_(ids))).all()
    ids = [row.id for row in found]
    connection.execute(delete(table).where(table.c.id.in_(ids)))
    if table is results:
        connection.execute(update(claims).where(claims.c.id.in_(ids)).values(pruned_at=time.time()))
    freed: Counter[str] = Counter()
    for _, size, payer in found:
        freed[payer] += size
    for payer, size in freed.items():
        kind = budget.RESULTS if table is results else budget.RECORDS
        budget.count(connection, kind, payer, -size)
