"""A data folder belongs to one ledger. With another, its keys and workspaces would be unknown."""

import sqlite3
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing
from pathlib import Path

from sqlalchemy import Connection, inspect, literal, select, table

from app.store.locks import StoreError, lock_file_or_fail

SQLITE_FILE = "tollbox.db"
NODE_FILE = "node"
"""Written by the first server that opens the ledger with this folder."""
DISKS_FOLDER = "workspaces"
SNAPSHOT = ".snapshot"
"""Ends the name of a snapshot's file, which lies beside the disks and never changes."""
RESTORE_FOLDER = "restore.partial"
"""There from the start of a restore to its end."""
BUYERS_TABLES = ("claims", "accounts", "agents", "channels", "workspaces")
"""A ledger with no row in these holds only what a server makes for itself."""


def server_lock(data_dir: Path, message: str) -> AbstractContextManager[None]:
    """Beside the real SQLite file, which may be a link. Raises StoreError(message)."""
    return lock_file_or_fail((data_dir / SQLITE_FILE).resolve().with_name("server.lock"), message)


def disks_in(data_dir: Path) -> list[Path]:
    # A name with a suffix is room for a disk that has never been used.
    found = sorted(data_dir.glob(f"{DISKS_FOLDER}/*"))
    return [disk for disk in found if not disk.suffix and disk.name != "lost+found"]


def snapshots_in(data_dir: Path) -> list[Path]:
    return sorted(data_dir.glob(f"{DISKS_FOLDER}/*{SNAPSHOT}"))


def has_rows(connection: Connection, tables: Iterable[str]) -> bool:
    present = set(inspect(connection).get_table_names()).intersection(tables)
    return any(
        connection.scalar(select(literal(1)).select_from(table(t)).limit(1)) for t in present
    )


def is_used(sqlite_file: Path) -> bool:
    """Makes no file. A log that is not empty may hold anything, so it counts as use."""
    log = Path(f"{sqlite_file.resolve()}-wal")
    if not sqlite_file.exists():
        return False
    if log.exists() and log.stat().st_size:
        return True
    address = f"{sqlite_file.resolve().as_uri()}?immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as ledger:
            present = {name for (name,) in ledger.execute("SELECT name FROM sqlite_master")}
            tables = present.intersection(BUYERS_TABLES)
            return any(ledger.execute(f"SELECT 1 FROM {name}").fetchone() for name in tables)
    except sqlite3.DatabaseError:
        return True


def check_folder(url: str | None, data_dir: Path) -> None:
    """What can be known before the database is opened or made. Raises StoreError."""
    if (data_dir / RESTORE_FOLDER).exists():
        raise StoreError(f"a restore into {data_dir} has not finished: run `tollbox restore` again")
    if url and is_used(data_dir / SQLITE_FILE):
        raise StoreError(
            f"TOLLBOX_DATABASE_URL is set, but {data_dir} has an SQLite ledger. To move it to "
            "PostgreSQL, run `tollbox backup FILE` without that setting, then `tollbox restore "
            f"FILE` with it and a new data folder. If it is obsolete, move {SQLITE_FILE}* away"
        )
    if not url and not (data_dir / SQLITE_FILE).exists() and (data_dir / NODE_FILE).exists():
        raise _other_ledger(url, data_dir)


def check_ledger(connection: Connection, url: str | None, data_dir: Path) -> None:
    """Refuses an empty database for a folder that has served another. Raises StoreError."""
    is_new = not inspect(connection).has_table("alembic_version")
    if is_new and (data_dir / NODE_FILE).exists():
        raise _other_ledger(url, data_dir)
    if disks_in(data_dir) and not has_rows(connection, BUYERS_TABLES):
        raise _other_ledger(url, data_dir)


def _other_ledger(url: str | None, data_dir: Path) -> StoreError:
    here = "the database in TOLLBOX_DATABASE_URL is empty" if url else f"not in {SQLITE_FILE}"
    return StoreError(
        f"{data_dir} belongs to a ledger that is elsewhere ({here}). Set TOLLBOX_DATABASE_URL as "
        "its server had it. To move or recover a ledger, use `tollbox restore` with a new data "
        "folder; to start an empty one, use a new data folder"
    )
