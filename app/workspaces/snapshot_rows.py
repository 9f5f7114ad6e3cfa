"""Which snapshots exist, and where they are kept."""

import time

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, delete, insert, select, update

from app.store.db import Database
from app.store.tables import snapshots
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


class SnapshotRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def by_secret(self, secret: str) -> Saved:
        if not (found := await self._all(_s.secret == secret)):
            message = "There is no such snapshot. Its id changes with its workspace's URL."
            raise MissingError("not_found", message)
        return found[0]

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
        """For that long from now, if it has outlived its workspace."""
        this = update(snapshots).where(_s.id == saved.id, _s.kept_until > time.time())
        await self._database.change(this, kept_until=time.time() + seconds)

    async def prune(self) -> set[str]:
        """Returns the ids of those that are left."""
        if await self._database.rows(select(_s.id).where(due := _s.kept_until < time.time())):
            await self._database.change(delete(snapshots).where(due))
        return {name for (name,) in await self._database.rows(select(_s.id))}

    async def _all(self, which: ColumnElement[bool]) -> list[Saved]:
        """The newest first."""
        is_kept = _s.kept_until.is_(None) | (_s.kept_until >= time.time())
        query = select(snapshots).where(which, is_kept).order_by(_s.created_at.desc())
        return [Saved(*row) for row in await self._database.rows(query)]
