"""Tells watchers what was deleted. It goes through the database, since the one who deletes may be
another replica or the operator's command."""

import time
from contextlib import suppress

from sqlalchemy import Connection, delete, insert, select
from sqlalchemy.exc import DBAPIError

from app.feed.events import DELETED_SECONDS, Hub
from app.feed.shared_check import SharedCheck
from app.store.db import Database
from app.store.tables import deletions

# For a transaction that was still open at the last look, and for clocks that differ.
_OVERLAP_SECONDS = 10


def note_deleted(connection: Connection, item_id: str, agent: str, *, private: bool) -> None:
    row = {"id": item_id, "agent": agent, "private": private, "created_at": time.time()}
    connection.execute(insert(deletions), row)


def is_deleted(connection: Connection, item_id: str) -> bool:
    return bool(connection.scalar(select(deletions.c.id).where(deletions.c.id == item_id)))


class Deletions:
    def __init__(self, database: Database, hub: Hub) -> None:
        self._database, self._hub = database, hub
        self._read_at = 0.0
        self.announce = SharedCheck(self._announce)

    async def announce_if_watched(self) -> None:
        if self._hub.watchers:
            with suppress(DBAPIError):  # Health reports it, and the next look makes up for this.
                await self.announce()

    async def prune(self) -> None:
        old = deletions.c.created_at < time.time() - DELETED_SECONDS
        await self._database.change(delete(deletions).where(old))

    async def _announce(self) -> None:
        now, when = time.time(), deletions.c.created_at
        recent = select(deletions).where(when > self._read_at - _OVERLAP_SECONDS).order_by(when)
        for row in await self._database.rows(recent):
            kind = row.id.partition("_")[0]
            kind, field = ("execution", "executionId") if kind == "exec" else (kind, "id")
            facts = {field: row.id, "agentId": row.agent, "private": row.private}
            self._hub.deliver({"type": f"{kind}_deleted", **facts})
        self._read_at = now
