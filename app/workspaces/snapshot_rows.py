"""Which snapshots exist, and where they are kept."""

import time

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, delete, func, insert, select, update

from app.store.db import Database
from app.store.tables import snapshots, workspaces
from app.units import iso
from tollbox.contract.errors import MissingError
from tollbox.contract.workspaces import Snapshot

_s = snapshots.c


class Saved(Struct, frozen=True):
    """The table says what each field holds."""

    id: str
    secret: str
    workspace: str
    node: str
    owner: str | None
    tier: str
    disk_mib: int | None
    name: str
    size: int
    used: int
    created_at: float
    kept_until: float | None = None

    def describe(self) -> Snapshot:
        return Snapshot(self.secret, self.name, iso(self.created_at), self.size)


def no_such_snapshot() -> MissingError:
    message = "There is no such snapshot. Its id changes with its workspace's URL."
    return MissingError("not_found", message)


def _is_kept() -> ColumnElement[bool]:
    has_workspace = _s.workspace.in_(select(workspaces.c.id))
    return has_workspace | (func.coalesce(_s.kept_until, 0) >= time.time())


class SnapshotRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_secret(self, secret: str) -> Saved | None:
        return next(iter(await self._all(_s.secret == secret)), None)

    async def of(self, workspace_id: str) -> list[Saved]:
        return await self._all(_s.workspace == workspace_id)

    async def owned_by(self, owner: str) -> list[Saved]:
        return await self._all(_s.owner == owner)

    async def on_node(self, node: str) -> list[Saved]:
        return await self._all(_s.node == node)

    async def add(self, saved: Saved) -> None:
        await self._database.change(insert(snapshots).values(asdict(saved)))

    async def remove(self, saved: Saved) -> None:
        await self._database.change(delete(snapshots).where(_s.id == saved.id))

    async def keep(self, saved: Saved, seconds: float) -> None:
        """For that long from now, even if its workspace runs out before."""
        this = update(snapshots).where(_s.id == saved.id, _is_kept())
        await self._database.change(this, kept_until=time.time() + seconds)

    async def prune(self) -> set[str]:
        """Returns the ids of those that are left."""
        if await self._database.rows(select(_s.id).where(due := ~_is_kept())):
            await self._database.change(delete(snapshots).where(due))
        return {name for (name,) in await self._database.rows(select(_s.id))}

    async def _all(self, which: ColumnElement[bool]) -> list[Saved]:
        """The newest first."""
        query = select(snapshots).where(which, _is_kept()).order_by(_s.created_at.desc())
        return [Saved(*row) for row in await self._database.rows(query)]
