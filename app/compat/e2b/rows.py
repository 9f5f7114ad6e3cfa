"""Which workspaces are E2B sandboxes, and the secrets that open them."""

import hmac
import re

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, delete, select, update

from app.compat.e2b.messages import NewSandbox
from app.store.db import Database
from app.store.tables import agents, e2b_sandboxes, workspaces

_e, _w = e2b_sandboxes.c, workspaces.c
_ALL = (
    select(e2b_sandboxes, _w.node, _w.owner, _w.tier, _w.disk_mib, _w.created_at, agents.c.key_hash)
    .join(workspaces, _w.id == _e.workspace)
    .join(agents, agents.c.id == _w.owner)
    .order_by(_w.created_at.desc())
)


class Sandbox(Struct, frozen=True):
    """Its id and its token are made from its owner's key, and so end with that key."""

    workspace: str
    secret: str
    idempotency: str | None
    options: str
    started_at: float
    ends_at: float
    is_paused: bool
    node: str
    owner: str
    tier: str
    disk_mib: int | None
    created_at: float
    key_hash: str | None

    @property
    def asked(self) -> NewSandbox:
        return msgspec.json.decode(self.options, type=NewSandbox)

    @property
    def id(self) -> str:
        """A secret too, since some calls bring nothing else."""
        return self.workspace.removeprefix("ws_") + self._derived("id")

    @property
    def token(self) -> str:
        return self._derived("token")

    def _derived(self, use: str) -> str:
        return hmac.digest(self.secret.encode(), f"{use} {self.key_hash}".encode(), "sha256")[
            :16
        ].hex()


class Rows:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def named_by(self, sandbox_id: str) -> Sandbox | None:
        """By the public half of its id."""
        is_ours = re.fullmatch("[0-9a-f]{64}", sandbox_id)
        return await self.get(f"ws_{sandbox_id[:32]}") if is_ours else None

    async def get(self, workspace_id: str) -> Sandbox | None:
        return next(iter(await self._all(_e.workspace == workspace_id)), None)

    async def owned_by(self, owner: str) -> list[Sandbox]:
        return await self._all(_w.owner == owner)

    async def running(self) -> list[Sandbox]:
        return await self._all(~_e.is_paused)

    async def change(self, workspace_id: str, **values: object) -> None:
        this = update(e2b_sandboxes).where(_e.workspace == workspace_id)
        await self._database.change(this.values(values))

    async def prune(self) -> None:
        await self._database.change(delete(e2b_sandboxes).where(_e.workspace.not_in(select(_w.id))))

    async def _all(self, which: ColumnElement[bool]) -> list[Sandbox]:
        """The newest first."""
        return [Sandbox(*row) for row in await self._database.rows(_ALL.where(which))]
