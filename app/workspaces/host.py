"""All the workspaces that this replica keeps, and their disks."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import structlog

from app.errors import UnavailableError
from app.executions.engine import busy_error
from app.sandbox.backends.box import Backend
from app.sandbox.capacity import WORKSPACES, BusyError, Capacity
from app.sandbox.program import SandboxError
from app.sandbox.tiers import TIERS, Tier
from app.settings import Settings
from app.store.db import Database
from app.units import MIB
from app.workspaces.egress import Egress
from app.workspaces.registry import Record, Registry
from app.workspaces.session import try_out
from app.workspaces.workspace import Machine, Workspace

log = structlog.get_logger()

# Workspaces' disks are sparse, and may share a volume with the ledger.
_KEPT_FREE = 1024 * MIB


def _erase(disk: Path) -> None:
    if disk.is_dir():  # A program may have made folders that cannot be entered.
        subprocess.run(["chmod", "-R", "u+rwX", disk], check=False)
        subprocess.run(["rm", "-rf", disk], check=False)
    else:
        disk.unlink(missing_ok=True)


def open_workspaces(
    settings: Settings, backend: Backend, capacity: Capacity, database: Database, node: str
) -> "Workspaces":
    registry = Registry(database, settings.workspace_days * 86400)
    egress, disks = Egress(settings.allowed_hosts), settings.data_dir / "workspaces"
    idle_seconds = settings.workspace_idle_minutes * 60
    return Workspaces(Machine(backend, capacity, registry, egress, disks, idle_seconds), node)


class Workspaces:
    def __init__(self, machine: Machine, node: str) -> None:
        self.node, self.registry, self._machine = node, machine.registry, machine
        self._workspaces: dict[str, Workspace] = {}
        self._has_started_one = False
        self._fault: str | None = None
        machine.disks.mkdir(mode=0o700, exist_ok=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(each.stop() for each in self._workspaces.values()))

    def workspace(self, record: Record) -> Workspace:
        if record.id not in self._workspaces:
            self._workspaces[record.id] = Workspace(self._machine, record.id, TIERS[record.tier])
        return self._workspaces[record.id]

    def describe(self, record: Record) -> dict[str, Any]:
        state = "running" if self.workspace(record).is_running else "stopped"
        return self.registry.describe(record) | {"state": state}

    @asynccontextmanager
    async def room_for(self, tier: Tier) -> AsyncIterator[None]:
        """Refuses, before any payment, a workspace that could not run or fill its disk now."""
        records = await self.registry.on_node(self.node)
        promised = sum(TIERS[record.tier].disk for record in records) + tier.disk
        with os.scandir(self._machine.disks) as disks:
            taken = sum(disk.stat().st_blocks * 512 for disk in disks)
        if shutil.disk_usage(self._machine.disks).free < promised - taken + _KEPT_FREE:
            raise UnavailableError("busy", "There is no disk for a workspace. Nothing was charged.")
        try:
            async with self._machine.capacity.hold(tier, WORKSPACES, wait=False):
                await self._check_can_start()
                yield
        except BusyError as busy:
            raise busy_error(busy) from None

    async def check(self) -> str | None:
        """Why no workspace can start, if the last purchase found that and it still holds."""
        if self._fault:
            with suppress(UnavailableError):
                await self._check_can_start()
        return self._fault

    async def _check_can_start(self) -> None:
        """Starts one, once: a machine that runs one-shot sandboxes may lack loop devices."""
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
            await workspace.stop()
        await asyncio.to_thread(_erase, self._machine.disks / record.id)

    async def prune(self) -> None:
        for record in await self.registry.on_node(self.node):
            if self.registry.is_expired(record) and not self.workspace(record).is_running:
                await self.remove(record)
