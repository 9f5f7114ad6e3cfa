"""Copies a ledger between PostgreSQL and an SQLite file, a row at a time."""

import select
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, inspect

from app.backup import sqlite
from app.backup.progress import Progress
from app.store.db import MIGRATIONS_LOCK, migrate, postgres_engine, schema_version
from app.store.folder import BUYERS_TABLES, has_rows
from app.store.locks import StoreError, lock_for_transaction
from app.store.replicas import has_replicas
from app.store.tables import metadata

_OURS = {*metadata.tables, sqlite.VERSION_TABLE}


@contextmanager
def transaction(url: str, mode: str = "READ WRITE") -> Iterator[Connection]:
    """One that may last as long as a large ledger takes."""
    with postgres_engine(url).begin() as connection:
        connection.exec_driver_sql(f"SET TRANSACTION {mode}")
        for limit in ("idle_in_transaction_session_timeout", "statement_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {limit} = 0")
        try:
            yield connection
        except psycopg.Error as error:  # From COPY. Its other lines may quote a row.
            raise StoreError(f"the database failed: {str(error).splitlines()[0]}") from None


def snapshot(url: str, target: Path, progress: Progress) -> None:
    with transaction(url, "ISOLATION LEVEL REPEATABLE READ, READ ONLY") as source:
        if (version := schema_version(source)) is None:
            raise StoreError("there is no ledger in the database that TOLLBOX_DATABASE_URL names")
        with sqlite.new_ledger(target, version) as ledger, _driver(source).cursor() as cursor:
            meter = _Meter(sqlite.READING, 0, progress)
            for table, columns in sqlite.columns(ledger).items():
                query = f"SELECT {sqlite.listed(columns)} FROM {table}"
                types = [c.type_code for c in cursor.execute(f"{query} LIMIT 0").description or ()]
                with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT BINARY)") as copy:
                    copy.set_types(types)
                    sqlite.insert(ledger, table, list(columns), meter.counting(copy.rows()))


def take_empty(connection: Connection) -> None:
    """Keeps servers from opening the database until this transaction ends. Raises StoreError."""
    lock_for_transaction(connection, MIGRATIONS_LOCK)
    if has_replicas(connection):
        raise StoreError("a server is using the database in TOLLBOX_DATABASE_URL: stop it first")
    foreign = set(inspect(connection).get_table_names()) - _OURS
    if has_rows(connection, {*BUYERS_TABLES, *foreign}):
        raise StoreError(
            "the database in TOLLBOX_DATABASE_URL is not empty: name a new one. If you have "
            "restored it already, from another replica's backup, pass --disks-only"
        )


def fill(connection: Connection, source: Path, progress: Progress) -> None:
    """`source` has today's schema."""
    migrate(connection)
    driver, meter = (
        _driver(connection),
        _Meter("Filling PostgreSQL", source.stat().st_size, progress),
    )
    with sqlite.transaction(source) as ledger, driver.cursor() as cursor:
        for table, columns in sqlite.columns(ledger).items():
            cursor.execute(f"DELETE FROM {table}")
            rows = ledger.exec_driver_sql(f"SELECT {sqlite.listed(columns)} FROM {table}")
            with cursor.copy(f"COPY {table} ({sqlite.listed(columns)}) FROM STDIN") as copy:
                for row in meter.counting(rows):
                    copy.write_row(row)
                    while driver.pgconn.flush():  # Or libpq keeps all that the server has not read.
                        select.select([], [driver.fileno()], [], 1)
            cursor.execute(f"ANALYZE {table}")


def stamp(connection: Connection) -> str:
    """Marks the database with this transaction's id, which `has_stamp` finds if it commits."""
    marking = f"UPDATE {sqlite.VERSION_TABLE} SET version_num = version_num RETURNING xmin"
    return str(connection.exec_driver_sql(marking).scalar())


def has_stamp(connection: Connection, stamped: str) -> bool:
    lock_for_transaction(connection, MIGRATIONS_LOCK)  # That transaction may yet be committing.
    reading = f"SELECT xmin FROM {sqlite.VERSION_TABLE}"
    has_ledger = schema_version(connection) is not None
    return has_ledger and str(connection.exec_driver_sql(reading).scalar()) == stamped


def _driver(connection: Connection) -> psycopg.Connection[Any]:
    return connection.connection.driver_connection  # type: ignore[return-value]


class _Meter:
    def __init__(self, doing: str, total: int, progress: Progress) -> None:
        self._doing, self._total, self._progress, self._done = doing, total, progress, 0

    def counting(self, rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        for row in rows:
            self._done += sum(len(v) if isinstance(v, bytes | str) else 8 for v in row)
            self._progress(self._doing, self._done, self._total)
            yield row
