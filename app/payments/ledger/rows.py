"""The statements that read and write claims. Only `transition` changes a claim's state."""

import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    bindparam,
    case,
    exists,
    insert,
    literal_column,
    select,
    union_all,
    update,
)

from app.payments.claim import MAX_FAILURES, TRANSITIONS, Claim
from app.store.prepared import Prepared
from app.store.tables import claims

c = claims.c
_NAMES = c.keys()
_BY_ID = select(claims).where(c.id == bindparam("claim"))
UPDATE = update(claims).where(c.id == bindparam("claim"))
# Spelled out, since SQLite uses a partial index only for a literal.
IS_DUE = c.state == literal_column("'refund_due'")
_NEXT_STATE = {event: case(row, value=c.state) for event, row in TRANSITIONS.items()}
_EVENTS = {
    event: Prepared(UPDATE.where(state.is_not(None)).values(state=state).returning(claims))
    for event, state in _NEXT_STATE.items()
}


def _same(what: str, *conditions: ColumnElement[bool]) -> Any:
    whose = c.payer == bindparam("payer")
    return select(literal_column(f"'{what}'").label("same"), claims).where(whose, *conditions)


_covering = claims.alias()
_is_live = ~exists().where(_covering.c.id == c.covered_by, _covering.c.state == "void")
_BY_KEY = _same("key", c.idempotency == bindparam("key"), c.state != "void", _is_live).limit(1)
_RELATED = union_all(
    _same("payment", c.nonce == bindparam("nonce"), c.network == bindparam("network")),
    select(_BY_KEY.subquery()),
    _same(
        "request",
        c.fingerprint.in_([bindparam("fingerprint"), bindparam("any_order")]),
        c.delivered_at.is_(None),
        c.pruned_at.is_(None) | (c.reruns_left > 0),
        c.state != "void",
        c.failures < MAX_FAILURES,
    ),
)
_FIND, _GET, _LOCK = Prepared(_RELATED), Prepared(_BY_ID), Prepared(_BY_ID.with_for_update())
_ADD, _CHANGE = Prepared(insert(claims)), Prepared(UPDATE)


def _claim(columns: Iterable[Any]) -> Claim:
    return Claim(**dict(zip(_NAMES, columns, strict=True)))


def read(connection: Connection, statement: Executable) -> list[Claim]:
    return list(map(_claim, connection.execute(statement)))


def related(connection: Connection, **values: object) -> list[tuple[Any, Claim]]:
    """The payer's rows that have the same "payment", "key" or undelivered "request". The last two
    may have been paid in another way."""
    return [(same, _claim(columns)) for same, *columns in _FIND.run(connection, **values)]


def get(connection: Connection, claim_id: str, *, lock: bool = False) -> Claim:
    return _claim((_LOCK if lock else _GET).run(connection, claim=claim_id)[0])


def add(connection: Connection, claim: Claim) -> None:
    _ADD.run(connection, **asdict(claim))


def change(connection: Connection, claim_id: str, **values: object) -> None:
    """Sets any columns but the state."""
    _CHANGE.run(connection, claim=claim_id, **values)


def note_delivered(connection: Connection, claim_id: str) -> None:
    """For what is known to have reached its buyer, whatever became of the purchase's answer."""
    owed = update(claims).where(c.id == claim_id, c.delivered_at.is_(None))
    connection.execute(owed.values(delivered_at=time.time()))


def transition(connection: Connection, claim_id: str, event: str, **values: object) -> Claim | None:
    """Applies a row of TRANSITIONS, and sets `values`. None if the claim's state is not in it."""
    return next(map(_claim, _EVENTS[event].run(connection, claim=claim_id, **values)), None)
