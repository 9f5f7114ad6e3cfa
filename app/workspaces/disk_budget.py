"""The one budget for this replica's disks and snapshots."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog
from msgspec import Struct

from app.store.folder import SNAPSHOT
from app.units import MIB
from app.workspaces import disk_space
from app.workspaces.snapshot_rows import SnapshotRows
from app.workspaces.workspace_registry import Registry
from tollbox.contract.errors import ConflictError, UnavailableError

log = structlog.get_logger()


class Held(Struct, frozen=True):
    owner: str | None
    size: int
    is_prepaid: bool = True
    """Whether there is running time to pay its rent from."""


class DiskBudget:
    def __init__(
        self, folder: Path, node: str, registry: Registry, snapshots: SnapshotRows
    ) -> None:
        self._folder, self._node, self._registry, self._snapshots = (
            folder,
            node,
            registry,
            snapshots,
        )
        self.reserved: dict[str, Held] = {}
        """By file name, what may not be in the database yet."""
        self._reserving = asyncio.Lock()

    async def held(self) -> dict[str, Held]:
        # Copied before the database is read, so that a sale which ends meanwhile is in it.
        held, records = dict(self.reserved), await self._registry.on_node(self._node)
        prepaid = {each.id for each in records if each.seconds_left > 0}
        for record in records:
            held[record.id] = Held(record.owner, record.size.disk_image, record.id in prepaid)
        for saved in await self._snapshots.on_node(self._node):
            held[saved.id + SNAPSHOT] = Held(saved.owner, saved.size, saved.workspace in prepaid)
        return held

    def check_room(self, size: int, held: dict[str, Held]) -> None:
        """Raises OSError."""
        sizes = {name: each.size for name, each in held.items()}
        disk_space.check_room_for_new(self._folder, size, sizes)

    @asynccontextmanager
    async def reserve(self, name: str, wanted: Held) -> AsyncIterator[None]:
        """Raises ApiError."""
        try:
            async with self._reserving:
                held = await self.held()
                self._check_shares(wanted, list(held.values()))
                await asyncio.to_thread(self.check_room, wanted.size, held)
                self.reserved[name] = wanted
        except OSError as error:
            raise no_disk(error) from None
        try:
            yield
        finally:
            self.reserved.pop(name, None)

    async def allocate_draft(self, draft: Path, size: int) -> None:
        """For a disk that will replace a paid one. Raises OSError."""
        async with self._reserving:
            disk_space.check_room(self._folder, size + disk_space.KEPT_FREE_AT_START)
            await asyncio.to_thread(disk_space.allocate, draft, size)

    def _check_shares(self, wanted: Held, held: list[Held]) -> None:
        """What costs nothing to keep may not shut out those who buy a workspace."""
        most = disk_space.share(self._folder) // 2
        own_most = most if wanted.is_prepaid else most // 4
        own = sum(
            each.size
            for each in held
            if each.owner == wanted.owner and (wanted.is_prepaid or not each.is_prepaid)
        )
        if own and own + wanted.size > own_most:
            message = f"One buyer's disks and snapshots may take {own_most // MIB} MiB: remove one."
            raise ConflictError("too_many_workspaces", f"{message} Nothing was charged.")
        unpaid = sum(each.size for each in held if not each.is_prepaid)
        if not wanted.is_prepaid and unpaid + wanted.size > most:
            raise OSError(0, f"disks without running time may take {most // MIB} MiB")


def no_disk(error: OSError) -> UnavailableError:
    log.warning("no_disk_for_workspace", reason=error.strerror)
    message = f"There is no disk for this: {error.strerror}. Nothing was charged."
    return UnavailableError("busy", message)
