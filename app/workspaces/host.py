"""All the workspaces that this replica keeps, and their disks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import structlog
from sqlalchemy.exc import SQLAlchemyError

from app.errors import UnavailableError
from app.executions.engine import busy_error
from app.sandbox.backends.box import Backend
from app.sandbox.capacity import WORKSPACES, BusyError, Capacity
from app.sandbox.program import SandboxError
from app.sandbox.tiers import TIERS, Tier
from app.settings import Settings
from app.store.db import Database
from app.workspaces import disks
from app.workspaces.egress import Egress
from app.workspaces.registry import Record, Registry, new_id
from app.workspaces.session import try_out
from app.workspaces.workspace import STOP_MESSAGES, Machine, Workspace

log = structlog.get_logger()


def open_workspaces(
    settings: Settings, backend: Backend, capacity: Capacity, database: Database, node: str
) -> "Workspaces":
    registry = Registry(database, settings.workspace_days * 86400)
    egress = Egress(settings.allowed_hosts, settings.private_hosts)
    folder = settings.data_dir / "workspaces"
    idle_seconds = settings.workspace_idle_minutes * 60
    return Workspaces(Machine(backend, capacity, registry, egress, folder, idle_seconds), node)


class Workspaces:
    def __init__(self, machine: Machine, node: str) -> None:
        self.node, self.registry, self._machine = node, machine.registry, machine
        self._workspaces: dict[str, Workspace] = {}
        self._being_sold: set[str] = set()
        self._allocating = asyncio.Lock()
        self._has_started_one = False
        self._fault: str | None = None
        machine.disks.mkdir(mode=0o700, exist_ok=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._workspaces.values()))

    def workspace(self, record: Record) -> Workspace:
        if record.id not in self._workspaces:
            self._workspaces[record.id] = Workspace(self._machine, record.id, TIERS[record.tier])
        return self._workspaces[record.id]

    def describe(self, record: Record) -> dict[str, Any]:
        workspace, known = self.workspace(record), self.registry.describe(record)
        if workspace.is_running:
            return known | {"state": "running"}
        reason = workspace.stop_reason(record)
        why = {"stopReason": reason, "stopMessage": STOP_MESSAGES[reason]} if reason else {}
        return known | {"state": "stopped"} | why

    @asynccontextmanager
    async def room_for(self, tier: Tier, workspace_id: str | None = None) -> AsyncIterator[None]:
        """Holds capacity and allocates the disk, before any payment. Raises UnavailableError.

        The disk is kept only if `workspace_id` is in the registry when the context ends.
        """
        workspace_id = workspace_id or new_id()
        self._being_sold.add(workspace_id)
        try:
            async with self._machine.capacity.hold(tier, WORKSPACES, wait=False):
                await self._allocate(workspace_id, tier)
                await self._check_can_start()
                yield
        except BusyError as busy:
            raise busy_error(busy) from None
        finally:
            self._being_sold.discard(workspace_id)
            with suppress(SQLAlchemyError):  # `prune` tries again.
                await self._erase_unsold()

    async def _allocate(self, workspace_id: str, tier: Tier) -> None:
        folder, records = self._machine.disks, await self.registry.on_node(self.node)

        def allocate() -> None:
            # An earlier release's disks are sparse until they are next opened.
            owed = sum(disks.unallocated(folder / r.id, TIERS[r.tier].disk_image) for r in records)
            disks.check_room(folder, tier.disk_image + owed + disks.KEPT_FREE)
            disks.allocate(folder / workspace_id, tier.disk_image)

        try:
            async with self._allocating:
                await asyncio.to_thread(allocate)
        except OSError as error:
            log.warning("no_disk_for_workspace", reason=error.strerror)
            message = f"There is no disk for a workspace: {error.strerror}. Nothing was charged."
            raise UnavailableError("busy", message) from None

    async def _erase_unsold(self) -> None:
        # Listed before the registry is read, so that a sale which ends meanwhile is in it.
        files = self._machine.disks.glob(f"*{disks.UNFORMATTED}")
        if settled := [file for file in files if file.stem not in self._being_sold]:
            sold = {record.id for record in await self.registry.on_node(self.node)}
            for file in settled:
                if file.stem not in sold:
                    file.unlink(missing_ok=True)

    async def check(self) -> str | None:
        """Why no workspace can start, if the last purchase found that and it still holds."""
        if self._fault:
            with suppress(UnavailableError):
                await self._check_can_start()
        return self._fault

    async def _check_can_start(self) -> None:
        """Starts a trial workspace the first time, since the machine may lack loop devices."""
        try:
            if not self._has_started_one:
                await try_out(self._machine.backend, self._machine.disks.parent)
        except SandboxError as error:
            log.error("workspace_failed", reason=str(error))
            self._fault = str(error)
            message = "No workspace can start here. Nothing was charged."
            raise UnavailableError("sandbox_failed", message) from None
        self._has_started_one, self._fault = True, None

    async def remove(self, record: Record) -> None:
        # The record goes first, so that nothing can wake it again.
        await self.registry.remove(record.id)
        if workspace := self._workspaces.pop(record.id, None):
            await workspace.stop("removed")
        await asyncio.to_thread(disks.erase, self._machine.disks / record.id)

    async def prune(self) -> None:
        await self._erase_unsold()
        for record in await self.registry.on_node(self.node):
            if self.registry.is_expired(record) and not self.workspace(record).is_running:
                await self.remove(record)
