"""The one budget for what buyers store in the database, and the count of what each has in it."""

import shutil
from typing import Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, delete, func, select, text

from app.store.db import Database
from app.store.prepared import Prepared
from app.store.tables import result_bytes

Kind = Literal["", "records:", "lasting:"]
"""Each payer has a count of each kind, under its name with this in front."""
RESULTS: Kind = ""
RECORDS: Kind = "records:"
"""Recorded runs that no post shows."""
LASTING: Kind = "lasting:"
"""What never expires: posts, comments, their runs, and lasting results."""

_NAME, _SIZE = result_bytes.c.payer, result_bytes.c.size
_ADD = Prepared(
    text(
        "INSERT INTO result_bytes VALUES (:payer, :size) "
        "ON CONFLICT (payer) DO UPDATE SET size = result_bytes.size + excluded.size"
    )
)
_USAGE = select(func.sum(_SIZE), func.sum(_SIZE).filter(_NAME.startswith(LASTING)))


class Usage(Struct, frozen=True):
    total: int
    lasting: int


def size_on(database: Database, wanted: int) -> int:
    """Workspaces' disks may take half of the volume, and the ledger needs the rest."""
    return min(wanted, shutil.disk_usage(database.file).total // 4) if database.file else wanted


def count(connection: Connection, kind: Kind, payer: str, size: int) -> None:
    """`size` is negative for what has gone."""
    _ADD.run(connection, payer=kind + payer, size=size)
    if size < 0:
        connection.execute(delete(result_bytes).where(_is(kind, payer), _SIZE <= 0))


def held_by(connection: Connection, kind: Kind, payer: str) -> int:
    return connection.scalar(select(_SIZE).where(_is(kind, payer))) or 0


def usage(connection: Connection) -> Usage:
    return Usage(*(int(size or 0) for size in connection.execute(_USAGE).one()))


def _is(kind: Kind, payer: str) -> ColumnElement[bool]:
    return result_bytes.c.payer == kind + payer
