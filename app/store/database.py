"""Synchronous SQLAlchemy on threads, which measures quicker than its async drivers."""

import asyncio
import fcntl
import functools
import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
    func,
    make_url,
    select,
)
from sqlalchemy.exc import DBAPIError

T = TypeVar("T")
SQLITE_FILE = "tollbox.db"
_POSTGRES_THREADS = 6
_QUICK_SECONDS = 0.002
# A replica that stalls inside a transaction must not keep its locks from the others.
_POSTGRES_OPTIONS = "-c idle_in_transaction_session_timeout=10s -c lock_timeout=15s"


class StoreError(Exception):
    """The database cannot be used; the message says why."""


def lock_number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def take_turn(connection: Connection, name: str) -> None:
    """Excludes other writers that name the same thing, until this transaction ends."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway.
        connection.execute(select(func.pg_advisory_xact_lock(lock_number(name))))


@contextmanager
def sole_use(lock_file: Path, complaint: str) -> Iterator[None]:
    """Raises StoreError if another process on this machine holds the file."""
    with lock_file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(complaint) from None
        yield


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
        self._writing, self._is_quick = 0, False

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

    async def peek(self, query: Callable[[Connection], T]) -> T:
        """A read of a few small rows by index. SQLite's takes less than the hop to a thread."""
        return await self.read(query) if self.file is None else self.transact(query, False)

    async def write(self, change: Callable[[Connection], T], *, is_small: bool = False) -> T:
        """One durable transaction. On a quick disk, a small one is not worth a thread."""
        work = functools.partial(self._timed if is_small else self.transact, change)
        if is_small and self.file is not None and not self._writing and self._is_quick:
            return work()
        self._writing += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._writers, work)
        finally:
            self._writing -= 1

    def _timed(self, change: Callable[[Connection], T]) -> T:
        started = time.perf_counter()
        try:
            return self.transact(change)
        finally:
            self._is_quick = time.perf_counter() - started < _QUICK_SECONDS

    async def rows(self, query: Executable, **values: object) -> Sequence[Any]:
        return await self.read(lambda connection: connection.execute(query, values).all())

    async def change(self, statement: Executable, **values: object) -> int:
        """Returns how many rows it touched."""
        return await self.write(lambda db: db.execute(statement, values).rowcount)

    async def change_row(self, statement: Executable, **values: object) -> int:
        """The same, for one small row that is found by index."""
        return await self.write(lambda db: db.execute(statement, values).rowcount, is_small=True)

    def transact(self, work: Callable[[Connection], T], writes: bool = True) -> T:
        """Runs on the calling thread, with that thread's connection."""
        thread = threading.get_ident()
        if thread not in self._connections:
            self._connections[thread] = self.engine.connect()
        connection = self._connections[thread]
        with connection.begin():
            if writes and self.file is not None:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            return work(connection)


def _migrate(connection: Connection) -> None:
    take_turn(connection, "migrations")
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", "app.store:migrations")
    alembic.command.upgrade(config, "head")
