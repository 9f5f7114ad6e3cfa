"""The database, used only from threads, so that the event loop never waits for a lock or a disk.

Synchronous SQLAlchemy on threads measures quicker than its async drivers.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Self, TypeVar

import alembic.command
import alembic.config
import alembic.script
import structlog
from alembic.migration import MigrationContext
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    NullPool,
    create_engine,
    event,
    make_url,
    text,
)
from sqlalchemy.exc import DBAPIError

from app.concurrency import in_executor
from app.store.folder import SQLITE_FILE, check_folder, check_ledger
from app.store.locks import StoreError, lock_for_transaction
from app.store.prepared import Prepared
from app.telemetry import quoted
from app.units import MIB

log = structlog.get_logger()

T = TypeVar("T")
WAL_BYTES = 8 * MIB
"""What SQLite's log is cut back to after a large write."""
MIGRATIONS_LOCK = "migrations"
_POSTGRES_THREADS = 6
_BEGIN_IMMEDIATE = Prepared(text("BEGIN IMMEDIATE"))
_SYNCED = Prepared(text("PRAGMA synchronous=FULL"))
_UNSYNCED = Prepared(text("PRAGMA synchronous=NORMAL"))
_SQLITE_SETUP = (
    f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit={WAL_BYTES}"
)
# A replica that stalls inside a transaction must not keep its locks from the others. These are
# not start-up options, which PgBouncer refuses.
_POSTGRES_SETUP = "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'"
# The pauses before a transaction is tried again on a new connection.
_RECONNECT_SECONDS = (0, 0.2, 0.8)


def create_sqlite(file: Path) -> None:
    file.touch(0o600)
    with closing(sqlite3.connect(file)) as new:  # So that it can shrink later.
        new.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")


def sqlite_engine(file: Path) -> Engine:
    options = {"timeout": 15, "check_same_thread": False, "isolation_level": None}
    address = URL.create("sqlite", database=str(file))
    engine = create_engine(address, poolclass=NullPool, connect_args=options, hide_parameters=True)
    event.listen(engine, "connect", lambda connection, _: connection.executescript(_SQLITE_SETUP))
    return engine


def postgres_engine(url: str) -> Engine:
    options = {"connect_timeout": 5, "tcp_user_timeout": 15_000}
    address = make_url(url).set(drivername="postgresql+psycopg")
    engine = create_engine(address, poolclass=NullPool, connect_args=options, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def set_timeouts(connection: Any, _: object) -> None:
        connection.execute(_POSTGRES_SETUP)
        connection.commit()

    return engine


def reason(error: DBAPIError) -> str:
    """The database's own words, without the lines that may quote a row."""
    return quoted(str(error.orig).partition("\n")[0])


class Database:
    """Opening it brings the schema up to date."""

    def __init__(self, url: str | None, data_dir: Path) -> None:
        check_folder(url, data_dir)
        self._url, self._data_dir = url, data_dir
        data_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        self.file = None if url else data_dir / SQLITE_FILE
        if self.file is not None and not self.file.exists():
            create_sqlite(self.file)
        self.engine = postgres_engine(url) if url else sqlite_engine(data_dir / SQLITE_FILE)
        self._writers = ThreadPoolExecutor(_POSTGRES_THREADS if url else 1, "database")
        self._readers = self._writers if url else ThreadPoolExecutor(2, "database")
        self._connections: dict[int, Connection] = {}

    def __enter__(self) -> Self:
        try:
            self.transact(self._open)
        except DBAPIError as error:
            raise StoreError(f"cannot open the database: {reason(error)}") from None
        return self

    def _open(self, connection: Connection) -> None:
        lock_for_transaction(connection, MIGRATIONS_LOCK)
        check_ledger(connection, self._url, self._data_dir)
        migrate(connection)

    def __exit__(self, *_: object) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        for connection in self._connections.values():
            connection.close()

    def read(self, query: Callable[[Connection], T]) -> asyncio.Future[T]:
        return in_executor(self._readers, lambda: self.transact(query, writes=False))

    async def write(self, change: Callable[[Connection], T], *, durable: bool = True) -> T:
        """One transaction. With `durable` off, SQLite does not wait for the disk, so a power cut
        before the next durable write may undo it. PostgreSQL always waits: its server could
        restart without the transaction while this process carries on."""
        return await in_executor(self._writers, lambda: self.transact(change, durable=durable))

    async def rows(self, query: Executable, **values: object) -> Sequence[Any]:
        return await self.read(lambda connection: connection.execute(query, values).all())

    async def change(self, statement: Executable, **values: object) -> int:
        """Returns how many rows it touched."""
        return await self.write(lambda db: db.execute(statement, values).rowcount)

    def transact(
        self, work: Callable[[Connection], T], writes: bool = True, *, durable: bool = True
    ) -> T:
        """Runs on the calling thread, with that thread's connection. If that turns out to be cut,
        `work` runs again on a new one, unless it may have been committed."""
        pauses = iter(_RECONNECT_SECONDS if self.file is None else ())
        while True:
            is_connected = may_be_committed = False
            try:
                connection = self._connection()
                with connection.begin():
                    is_connected = True
                    if writes and self.file is not None:
                        (_SYNCED if durable else _UNSYNCED).run(connection)
                        _BEGIN_IMMEDIATE.run(connection)
                    result = work(connection)
                    may_be_committed = writes
                return result
            except DBAPIError as error:
                was_cut = error.connection_invalidated or not is_connected
                if may_be_committed or not was_cut or (pause := next(pauses, None)) is None:
                    raise
                log.warning("database_reconnecting", reason=reason(error))
                time.sleep(pause)

    def _connection(self) -> Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self.engine.connect()
        return self._connections[thread]


def schema_version(connection: Connection) -> str | None:
    """None if the database has no ledger."""
    return MigrationContext.configure(connection).get_current_revision()


def migrate(connection: Connection, version: str = "head") -> None:
    """Raises StoreError if the database's version, or the one asked for, is a later release's."""
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", "app.store:migrations")
    scripts = alembic.script.ScriptDirectory.from_config(config).walk_revisions()
    known = {None, "head", *(script.revision for script in scripts)}
    if later := {schema_version(connection), version} - known:
        raise StoreError(
            f"a later release wrote this database: its schema is version {later.pop()}"
        )
    alembic.command.upgrade(config, version)
