"""The SQLite file in which a backup holds a ledger, whichever database it came from."""

import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection

from app.backup.progress import Progress
from app.store.db import create_sqlite, migrate, sqlite_engine
from app.store.locks import StoreError

MAGIC = b"SQLite format 3\0"
READING = "Reading the ledger"
VERSION_TABLE = "alembic_version"
_STEPS_A_REPORT = 10_000


def snapshot(source: Path, target: Path, progress: Progress) -> None:
    """Copies one moment of `source`, which a server may be writing, and makes no file beside it."""
    source = source.resolve()
    files, total = [source, Path(f"{source}-wal")], source.stat().st_size
    spare = target.with_name("unopened.db")
    spares = [spare, Path(f"{spare}-wal")]
    # SQLite makes its index and its log beside any database that it opens, even to read.
    while not Path(f"{source}-shm").exists():
        before = _times(files)
        for file, copy in zip(files, spares, strict=True):
            copy.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(file, copy)
        if _times(files) == before:
            source = spare
            break
    target.touch(0o600)
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as ledger:
        ledger.set_progress_handler(
            lambda: progress(READING, target.stat().st_size, total), _STEPS_A_REPORT
        )
        ledger.execute("VACUUM INTO ?", (str(target),))
    for file in target.parent.glob(f"{spare.name}*"):
        file.unlink()


def _times(files: list[Path]) -> list[int]:
    return [file.stat().st_mtime_ns for file in files if file.exists()]


def check(file: Path) -> None:
    """Raises StoreError or sqlite3.DatabaseError."""
    with closing(sqlite3.connect(file)) as ledger:
        [verdict] = ledger.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise StoreError(f"the backup's ledger is damaged: {verdict}")


@contextmanager
def transaction(file: Path) -> Iterator[Connection]:
    with sqlite_engine(file).begin() as connection:
        connection.exec_driver_sql("BEGIN")
        yield connection


@contextmanager
def new_ledger(file: Path, version: str) -> Iterator[Connection]:
    """Has that version's tables, and no rows."""
    create_sqlite(file)
    with transaction(file) as connection:
        migrate(connection, version)
        for table in columns(connection):
            connection.exec_driver_sql(f"DELETE FROM {table}")
        yield connection


def columns(connection: Connection) -> dict[str, dict[str, str]]:
    """Each table's columns, with their declared types."""
    found: dict[str, dict[str, str]] = {}
    for table, column, kind in connection.exec_driver_sql(
        "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c "
        "WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' AND t.name != ?",
        (VERSION_TABLE,),
    ):
        found.setdefault(table, {})[column] = kind
    return found


def listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def insert(
    connection: Connection, table: str, names: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Holds one row in memory at a time."""
    marks = ", ".join("?" * len(names))
    driver: sqlite3.Connection = connection.connection.driver_connection  # type: ignore[assignment]
    driver.executemany(f"INSERT INTO {table} ({listed(names)}) VALUES ({marks})", rows)
