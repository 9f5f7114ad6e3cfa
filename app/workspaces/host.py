"""All the workspaces that this replica keeps, and their disks."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import structlog
from msgspec.structs import replace
from sqlalchemy.exc import SQLAlchemyError

from app.executions.engine import busy_error
from app.packages.gateway import Gateway
from app.sandbox.backends.box import Backend
from app.sandbox.capacity import WORKSPACES, BusyError, Capacity
from app.sandbox.program import SandboxError
from app.sandbox.tiers import TIERS, Tier
from app.settings import Settings
from app.store.db import Database
from app.store.folder import SNAPSHOT
from app.workspaces import disk_space, snapshot_files
from app.workspaces.disk_budget import DiskBudget, Held, no_disk
from app.workspaces.egress import Egress
from app.workspaces.holders import CHECK_SECONDS, Holders
from app.workspaces.readers import Readers
from app.workspaces.session import try_out
from app.workspaces.snapshot_rows import Saved, SnapshotRows
from app.workspaces.workspace import STOP_MESSAGES, Machine, Workspace
from app.workspaces.workspace_registry import Record, Registry
from tollbox.contract.errors import InvalidError, MissingError, UnavailableError
from tollbox.contract.workspaces import WorkspaceStatus

log = structlog.get_logger()


def open_workspaces(
    settings: Settings,
    backend: Backend,
    capacity: Capacity,
    database: Database,
    node: str,
    gateway: Gateway | None,
) -> "Workspaces":
    registry = Registry(database, settings)
    egress = Egress(settings.allowed_hosts, settings.private_hosts)
    folder = settings.data_dir / "workspaces"
    idle_seconds = settings.workspace_idle_minutes * 60
    snapshots = SnapshotRows(database)
    shared = (backend, capacity, Readers(backend), registry, egress, folder, idle_seconds, gateway)
    machine = Machine(*shared, snapshots, DiskBudget(folder, node, registry, snapshots))
    return Workspaces(machine, node)


class Workspaces:
    def __init__(self, machine: Machine, node: str) -> None:
        self.node, self.registry, self.machine = node, machine.registry, machine
        self._workspaces: dict[str, Workspace] = {}
        self.holders = Holders(machine.registry)
        self._being_extended: Counter[str] = Counter()
        self._pruning = asyncio.Lock()
        self._has_started_one = False
        self._fault: str | None = None
        machine.disks.mkdir(mode=0o700, exist_ok=True)
        disk_space.erase(machine.disks / disk_space.DRAFTS)
        (machine.disks / disk_space.DRAFTS).mkdir(0o700)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._workspaces.values()))

    def workspace(self, record: Record) -> Workspace:
        if record.id not in self._workspaces:
            self._workspaces[record.id] = Workspace(self.machine, record.id, record.size)
        return self._workspaces[record.id]

    def check_has_installs(self) -> None:
        if not self.machine.gateway:
            raise InvalidError(
                "invalid_request", "installs cannot be true: this server fetches no packages."
            )

    def describe(self, record: Record) -> WorkspaceStatus:
        workspace, known = self.workspace(record), record.describe()
        if workspace.is_running:
            return replace(known, state="running")
        reason = workspace.stop_reason(record)
        message = reason and STOP_MESSAGES[reason]
        return replace(known, state="stopped", stop_reason=reason, stop_message=message)

    async def new_url(
        self, record: Record, *, by_purchase: bool = False, by_holder: bool = False
    ) -> WorkspaceStatus:
        """Returns once all that was opened under the previous one has ended."""
        status = await self.registry.new_url(record, by_purchase=by_purchase, by_holder=by_holder)
        if record.node == self.node:
            await self.holders.end_outdated()
            await self.workspace(record).stop("url_replaced")
        elif record.token_hash:  # For the replica that keeps it to do the same.
            await asyncio.sleep(3 * CHECK_SECONDS)
        return status

    @asynccontextmanager
    async def room_for(
        self, tier: Tier, workspace_id: str, payer: str, *, is_prepaid: bool = True
    ) -> AsyncIterator[None]:
        """Holds capacity and allocates the disk, before any payment. Raises ApiError.

        The disk is kept only if `workspace_id` is in the registry when the context ends.
        """
        machine, wanted = self.machine, Held(payer, tier.disk_image, is_prepaid)
        try:
            async with (
                machine.capacity.hold(tier, WORKSPACES, wait=False),
                machine.budget.reserve(workspace_id, wanted),
            ):
                try:
                    await asyncio.to_thread(
                        disk_space.allocate, machine.disks / workspace_id, tier.disk_image
                    )
                except OSError as error:
                    raise no_disk(error) from None
                await self._check_can_start()
                yield
        except BusyError as busy:
            raise busy_error(busy) from None
        finally:
            with suppress(SQLAlchemyError):  # `prune` tries again.
                await self._erase_unsold()

    async def fill_fork(self, saved: Saved, tier: Tier, workspace_id: str) -> None:
        """Inside `room_for`. Raises ApiError."""
        disk = self.machine.disks / workspace_id
        disk.with_suffix(disk_space.UNSOLD).touch()
        await snapshot_files.fill(self.machine, saved, tier, disk)

    @asynccontextmanager
    async def extending(self, workspace_id: str) -> AsyncIterator[None]:
        """Keeps it from being pruned. Raises ApiError if more time would be of no use."""
        async with self._pruning:
            self._being_extended[workspace_id] += 1
        try:
            with suppress(MissingError):  # A payment that is already in must get its refund.
                await self.workspace(await self.registry.get(workspace_id)).check_can_start()
            yield
        finally:
            self._being_extended -= Counter([workspace_id])

    async def sold_out(self) -> str | None:
        """For health: the tiers for which there is no disk."""
        with suppress(SQLAlchemyError):  # Health has a check of its own for that.
            held = await self.machine.budget.held()
            offered = (TIERS[name] for name in self.machine.capacity.workspace_tiers)
            for tier in sorted(offered, key=lambda each: each.disk_image):
                try:
                    await asyncio.to_thread(self.machine.budget.check_room, tier.disk_image, held)
                except OSError:
                    return f"sold out, from the {tier.name} tier up"
        return None

    def _unreserved(self, *suffixes: str) -> list[Path]:
        """Listed before the database is read, so that a sale which ends meanwhile is in it."""
        files = (file for each in suffixes for file in self.machine.disks.glob(f"*{each}"))
        return [
            it for it in files if self.machine.budget.reserved.keys().isdisjoint((it.name, it.stem))
        ]

    async def _erase_unsold(self) -> None:
        if files := self._unreserved(disk_space.UNFORMATTED, disk_space.UNSOLD):
            sold = {record.id for record in await self.registry.on_node(self.node)}
            for file in files:
                if file.suffix == disk_space.UNSOLD and file.stem not in sold:
                    await asyncio.to_thread(disk_space.erase, file.with_suffix(""))
                if file.suffix == disk_space.UNSOLD or file.stem not in sold:
                    file.unlink(missing_ok=True)

    async def _erase_snapshots(self) -> None:
        files, kept = self._unreserved(SNAPSHOT), await self.machine.snapshots.prune()
        for file in files:
            if file.stem not in kept:
                await asyncio.to_thread(file.unlink, missing_ok=True)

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
                await try_out(self.machine.backend, self.machine.disks.parent)
        except SandboxError as error:
            log.error("workspace_failed", reason=str(error))
            self._fault = str(error)
            message = "No workspace can start here. Nothing was charged."
            raise UnavailableError("sandbox_failed", message) from None
        self._has_started_one, self._fault = True, None

    async def remove(
        self, record: Record, due_by: float = math.inf, *, keeps_snapshots: bool = False
    ) -> None:
        # The record goes first, so that nothing can wake it again.
        if await self.registry.remove(record.id, due_by, keeps_snapshots):
            if workspace := self._workspaces.pop(record.id, None):
                await workspace.stop("removed")
            await asyncio.to_thread(disk_space.erase, self.machine.disks / record.id)
            await self._erase_snapshots()

    async def prune(self) -> None:
        await self._erase_unsold()
        await self._erase_snapshots()
        for record in await self.registry.on_node(self.node):
            if record.removed_at < time.time() and not self.workspace(record).is_running:
                async with self._pruning:
                    if not self._being_extended[record.id]:
                        await self.remove(record, time.time())
