"""The database, used only from threads, so that the event loop never waits for a lock or a disk.

Synchronous SQLAlchemy on threads measures quicker than its async drivers.
"""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import alembic.command
import alembic.config
import alembic.util
from sqlalchemy import (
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

from app.store.locks import StoreError, lock_for_transaction
from app.store.prepared import Prepared

T = TypeVar("T")
SQLITE_FILE = "tollbox.db"
_POSTGRES_THREADS = 6
_BEGIN_IMMEDIATE = Prepared(text("BEGIN IMMEDIATE"))
# A replica that stalls inside a transaction must not keep its locks from the others.
_POSTGRES_OPTIONS = "-c idle_in_transaction_session_timeout=10s -c lock_timeout=15s"


def _sqlite(file: Path) -> Engine:
    options = {"timeout": 15, "check_same_thread": False, "isolation_level": None}
    engine = create_engine(
        f"sqlite:///{file}", poolclass=NullPool, connect_args=options, hide_parameters=True
    )

    @event.listens_for(engine, "connect")
    def make_durable(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")

    return engine


def _postgres(url: str) -> Engine:
    options = {"connect_timeout": 5, "options": _POSTGRES_OPTIONS, "tcp_user_timeout": 15_000}
    address = make_url(url).set(drivername="postgresql+psycopg")
    return create_engine(address, poolclass=NullPool, connect_args=options, hide_parameters=True)


class Database:
    """Opening it brings the schema up to date."""

    def __init__(self, url: str | None, data_dir: Path) -> None:
        data_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
        self.file = None if url else data_dir / SQLITE_FILE
        if self.file is not None and not self.file.exists():
            self.file.touch(0o600)
        self.engine = _postgres(url) if url else _sqlite(data_dir / SQLITE_FILE)
        self._writers = ThreadPoolExecutor(_POSTGRES_THREADS if url else 1, "database")
        self._readers = self._writers if url else ThreadPoolExecutor(2, "database")
        self._connections: dict[int, Connection] = {}

    def __enter__(self) -> Self:
        try:
            self.transact(_migrate)
        except DBAPIError as error:
            raise StoreError(f"cannot open the database: {error.orig}") from None
        except alembic.util.CommandError as error:
            raise StoreError(f"a later release wrote this database: {error}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._writers.shutdown()
        self._readers.shutdown()
        for connection in self._connections.values():
            connection.close()

    def read(self, query: Callable[[Connection], T]) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._readers, self.transact, query, False)

    async def write(self, change: Callable[[Connection], T]) -> T:
        """One durable transaction."""
        return await asyncio.get_running_loop().run_in_executor(
            self._writers, self.transact, change
        )

    async def rows(self, query: Executable, **values: object) -> Sequence[Any]:
        return await self.read(lambda connection: connection.execute(query, values).all())

    async def change(self, statement: Executable, **values: object) -> int:
        """Returns how many rows it touched."""
        return await self.write(lambda db: db.execute(statement, values).rowcount)

    def transact(self, work: Callable[[Connection], T], writes: bool = True) -> T:
        """Runs on the calling thread, with that thread's connection."""
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self.engine.connect()
        connection = self._connections[thread]
        with connection.begin():
            if writes and self.file is not None:
                _BEGIN_IMMEDIATE.run(connection)
            return work(connection)


def _migrate(connection: Connection) -> None:
    lock_for_transaction(connection, "migrations")
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", "app.store:migrations")
    alembic.command.upgrade(config, "head")
