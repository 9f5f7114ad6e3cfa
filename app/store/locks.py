"""Locks that hold between processes: in PostgreSQL, and on a file."""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, func, select


class StoreError(Exception):
    """The database cannot be used; the message says why."""


def lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def lock_for_transaction(connection: Connection, name: str) -> None:
    """Excludes other writers that name the same thing, until this transaction ends."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway.
        connection.execute(select(func.pg_advisory_xact_lock(lock_number(name))))


@contextmanager
def lock_file_or_fail(lock_file: Path, message: str) -> Iterator[None]:
    """Raises StoreError(message) if another process on this machine holds the file."""
    with lock_file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(message) from None
        yield
