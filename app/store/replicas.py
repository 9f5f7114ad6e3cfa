"""This server's place among those that share a database, and how to tell that one is dead."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, select, text
from sqlalchemy.exc import DBAPIError

from app.concurrency import every
from app.store.db import Database
from app.store.folder import NODE_FILE, server_lock
from app.store.locks import StoreError, lock_number
from app.store.tables import replicas

HEARTBEAT_SECONDS = 2
STALLED_SECONDS = 10
_LOCK_CLASS = 402
# A dead process loses its lock at once; a stalled one keeps it, but its heartbeat stops.
_IS_ALIVE = text(
    "SELECT 1 FROM replicas JOIN pg_locks ON objid = CAST(replicas.id AS oid) "
    f"WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objsubid = 2 "
    "AND replicas.id = :id AND seen_at > :since"
)
_ANY_JOINED = text(
    "SELECT 1 FROM pg_locks JOIN pg_database ON database = pg_database.oid "
    f"WHERE locktype = 'advisory' AND classid = {_LOCK_CLASS} AND objsubid = 2 "
    "AND datname = current_database()"
)


def has_replicas(connection: Connection) -> bool:
    """Whether a server, on any machine, is using this PostgreSQL database."""
    return connection.execute(_ANY_JOINED).first() is not None


class Replica:
    def __init__(self, database: Database, data_dir: Path, url: str | None = None) -> None:
        self.id = secrets.randbelow(2**31)
        self._database, self._data_dir, self._url = database, data_dir, url
        self._session: Connection | None = None
        self._exclusive: dict[str, str] = {}
        name = data_dir / NODE_FILE
        if not name.exists():
            name.write_text(secrets.token_hex(8))
        # Names the data folder, and so the workspaces' disks in it, across restarts.
        self.node = name.read_text()

    def require_exclusive(self, name: str, message: str) -> None:
        """Makes `joined` fail if a live replica requires the same name."""
        self._exclusive[name] = message

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        """Raises StoreError."""
        message = (
            f"another server is using {self._data_dir}: stop it, or give each replica its own "
            "TOLLBOX_DATA_DIR and one PostgreSQL in TOLLBOX_DATABASE_URL"
        )
        with ExitStack() as stack:
            stack.enter_context(server_lock(self._data_dir, message))
            if self._database.file is not None:
                yield
                return
            stack.callback(self._disconnect)
            await self._heartbeat()
            async with every(HEARTBEAT_SECONDS, self._heartbeat):
                yield

    def sees_alive(self, connection: Connection, other: int) -> bool:
        if self._database.file is not None:
            return False
        values = {"id": other, "since": time.time() - STALLED_SECONDS}
        return connection.execute(_IS_ALIVE, values).first() is not None

    async def url_of(self, node: str) -> str | None:
        fresh = replicas.c.seen_at > time.time() - STALLED_SECONDS
        found = await self._database.rows(
            select(replicas.c.url).where(replicas.c.node == node, fresh)
        )
        return found[0].url if found else None

    async def _heartbeat(self) -> None:
        try:
            await asyncio.to_thread(self._announce)
        except DBAPIError:  # Until it has its lock again, the others take this replica for dead.
            await asyncio.to_thread(self._announce)

    def _announce(self) -> None:
        try:
            if self._session is None:
                self._session = self._database.engine.connect()
                self._take_locks(self._session)
            now = time.time()
            outdated = (replicas.c.node == self.node) | (replicas.c.seen_at < now - 3600)
            self._session.execute(delete(replicas).where(outdated))
            row = {"id": self.id, "node": self.node, "url": self._url, "seen_at": now}
            self._session.execute(insert(replicas), row)
            self._session.commit()
        except (DBAPIError, StoreError):
            self._disconnect()
            raise

    def _take_locks(self, session: Connection) -> None:
        session.execute(select(func.pg_advisory_lock(_LOCK_CLASS, self.id)))
        for name, message in self._exclusive.items():
            if not session.scalar(select(func.pg_try_advisory_lock(lock_number(name)))):
                raise StoreError(message)

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.invalidate()
            session.close()
