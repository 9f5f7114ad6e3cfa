"""Which workspaces exist, where they are kept, and how much running time each has left."""

import math
import secrets
import time
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, case, delete, insert, select, update

from app.errors import MissingError
from app.hashing import hashed
from app.store.db import Database
from app.store.tables import bridges, workspaces
from app.units import iso

_ROUNDING_ERROR = 1e-9
_w = workspaces.c
_ALL = select(_w.id, _w.node, _w.tier, _w.seconds_left, _w.used_at, _w.created_at, _w.stop_reason)


class Record(Struct, frozen=True):
    id: str
    node: str
    tier: str
    seconds_left: float
    used_at: float
    created_at: float = math.inf
    stop_reason: str | None = None

    @property
    def has_run(self) -> bool:
        """Release 0.1.0 noted no stops, but time is sold in round amounts and spent in odd ones."""
        left = self.seconds_left
        was_billed = left in (0, math.inf) or abs(left - round(left, 2)) > _ROUNDING_ERROR
        return self.stop_reason is not None or (self.used_at > self.created_at and was_billed)


def new_id() -> str:
    return f"ws_{secrets.token_hex(16)}"


def no_such_workspace() -> MissingError:
    return MissingError("not_found", "There is no such workspace; it may have been removed.")


def add(
    connection: Connection,
    workspace_id: str,
    node: str,
    tier: str,
    seconds: float,
    owner: str | None = None,
) -> None:
    now = time.time()
    row = {"id": workspace_id, "node": node, "tier": tier, "seconds_left": seconds, "owner": owner}
    connection.execute(insert(workspaces).values(created_at=now, used_at=now, **row))


def add_time(connection: Connection, workspace_id: str, seconds: float) -> bool:
    """`seconds` may be negative. False if there is no such workspace."""
    left = _w.seconds_left + seconds
    changed = update(workspaces).values(
        seconds_left=case((left > 0, left), else_=0), used_at=time.time()
    )
    return bool(connection.execute(changed.where(_w.id == workspace_id)).rowcount)


class Registry:
    def __init__(self, database: Database, keep_seconds: float) -> None:
        self.database, self._keep_seconds = database, keep_seconds

    async def get(self, workspace_id: str) -> Record:
        return await self._one(_w.id == workspace_id)

    async def by_token(self, token: str) -> Record:
        return await self._one(_w.token_hash == hashed(token))

    async def on_node(self, node: str) -> list[Record]:
        return [Record(*row) for row in await self.database.rows(_ALL.where(_w.node == node))]

    async def owned_by(self, owner: str) -> list[Record]:
        """The newest first."""
        owned = _ALL.where(_w.owner == owner).order_by(_w.created_at.desc())
        return [Record(*row) for row in await self.database.rows(owned)]

    def is_expired(self, record: Record) -> bool:
        return record.used_at + self._keep_seconds < time.time()

    async def new_token(self, workspace_id: str) -> str:
        """The previous one stops working."""
        token = secrets.token_urlsafe(24)
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, token_hash=hashed(token))
        return token

    async def spend(self, workspace_id: str, seconds: float) -> float:
        """Returns what is left, which is nothing if the workspace is gone."""

        def charge(connection: Connection) -> float:
            add_time(connection, workspace_id, -seconds)
            return connection.scalar(select(_w.seconds_left).where(_w.id == workspace_id)) or 0.0

        return await self.database.write(charge)

    async def note_stop(self, workspace_id: str, reason: str) -> None:
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, stop_reason=reason)

    async def sessions(self, workspace_id: str) -> dict[str, str]:
        """The language of each session, by name."""
        found = await self.database.rows(select(_w.sessions).where(_w.id == workspace_id))
        return msgspec.json.decode((found and found[0][0]) or "{}", type=dict[str, str])

    async def note_sessions(self, workspace_id: str, languages: dict[str, str]) -> None:
        this = update(workspaces).where(_w.id == workspace_id)
        await self.database.change(this, sessions=msgspec.json.encode(languages).decode())

    async def remove(self, workspace_id: str) -> None:
        def forget(connection: Connection) -> None:
            connection.execute(delete(bridges).where(bridges.c.workspace == workspace_id))
            connection.execute(delete(workspaces).where(_w.id == workspace_id))

        await self.database.write(forget)

    def describe(self, record: Record) -> dict[str, Any]:
        return {
            "workspaceId": record.id,
            "tier": record.tier,
            "secondsLeft": round(record.seconds_left, 1),
            "removedAt": iso(record.used_at + self._keep_seconds),
        }

    async def _one(self, which: ColumnElement[bool]) -> Record:
        found = await self.database.rows(_ALL.where(which))
        if not found:
            raise no_such_workspace()
        return Record(*found[0])
