"""Makes, restores and removes a workspace's snapshots. The routes and MCP share these tools."""

import asyncio
import math
import re
import secrets
import time
from typing import Annotated

from msgspec import Meta, Struct

from app.sandbox.tiers import Tier
from app.store.folder import SNAPSHOT
from app.store.workspace_urls import new_snapshot_id
from app.units import MIB
from app.workspaces import disk_space, guest_replies, snapshot_files
from app.workspaces.disk_budget import Held, no_disk
from app.workspaces.filesystem import Size
from app.workspaces.snapshot_files import COPY_SECONDS, Room, file_of
from app.workspaces.snapshot_rows import Saved
from app.workspaces.tools import tool
from app.workspaces.workspace import Machine, Workspace
from app.workspaces.workspace_registry import sized
from tollbox.contract.errors import ConflictError, InvalidError, MissingError

MAX_SNAPSHOTS, _TIMES_THE_DISK = 32, 4
_NO_PROCESSES = (
    "The files are as they were. A snapshot holds no processes: every command, job, session and "
    "shell has ended, and /tmp is empty."
)
Name = Annotated[str, Meta(max_length=100)]


class _Usage(Struct):
    used: Size


async def make(workspace: Workspace, name: str) -> Saved:
    machine, tier, file = workspace.machine, workspace.tier, f"sn_{secrets.token_hex(16)}"
    draft = machine.disks / disk_space.DRAFTS / file
    async with workspace.copying:
        record, earlier = (
            await machine.registry.get(workspace.id),
            await machine.snapshots.of(workspace.id),
        )
        most = _TIMES_THE_DISK * tier.lasting_disk
        if len(earlier) >= MAX_SNAPSHOTS or sum(each.size for each in earlier) >= most:
            message = f"A workspace keeps {MAX_SNAPSHOTS} snapshots, or {most // MIB} MiB of them."
            raise ConflictError("too_many_snapshots", f"{message} Delete one.")
        try:
            async with asyncio.timeout(COPY_SECONDS), workspace.channel("pack") as channel:
                used = (await guest_replies.head(channel, _Usage, "The snapshot")).used
                # A name takes less room on the disk than in the archive.
                room = Room(min(used, tier.disk_image) * 9 // 8 + 8 * MIB, 16 * tier.disk_image)
                wanted = Held(record.owner, room.compressed, record.seconds_left > 0)
                async with machine.budget.reserve(file + SNAPSHOT, wanted):
                    size = await snapshot_files.save(channel, draft, room)
                    place = (workspace.id, record.node, record.owner, tier.name, record.disk_mib)
                    saved = Saved(file, new_snapshot_id(), *place, name, size, used, time.time())
                    await asyncio.to_thread(disk_space.put_in_place, draft, file_of(machine, saved))
                    await machine.snapshots.add(saved)
        except TimeoutError:
            raise ConflictError("failed", f"The snapshot took over {COPY_SECONDS} s.") from None
        except OSError as error:
            raise no_disk(error) from None
        finally:
            draft.unlink(missing_ok=True)
    return saved


def check_fits(saved: Saved, tier: Tier) -> None:
    """A disk as large as the one that it was made from is always tried."""
    if tier.lasting_disk < min(saved.used, sized(saved.tier, saved.disk_mib).lasting_disk):
        needed = math.ceil(saved.used / MIB)
        raise InvalidError("invalid_request", f"The snapshot needs a diskMiB of {needed}.")


async def erase(machine: Machine, saved: Saved) -> None:
    await machine.snapshots.remove(saved)
    await asyncio.to_thread(file_of(machine, saved).unlink, missing_ok=True)


async def _own(workspace: Workspace, snapshot_id: str) -> Saved:
    for saved in await workspace.machine.snapshots.of(workspace.id):
        if secrets.compare_digest(saved.secret.encode(), snapshot_id.strip().lower().encode()):
            return saved
    raise MissingError("not_found", "This workspace has no such snapshot.")


@tool()
async def create_snapshot(workspace: Workspace, name: Name = "") -> object:
    """Saves all files as they are now, so that restore-snapshot can bring them back. Programs
    wait meanwhile."""
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InvalidError("invalid_request", "name must be one line, with no control characters.")
    return (await make(workspace, name)).describe()


@tool(read_only=True)
async def list_snapshots(workspace: Workspace) -> object:
    """Lists the snapshots, the newest first."""
    found = await workspace.machine.snapshots.of(workspace.id)
    return {"snapshots": [each.describe() for each in found]}


@tool()
async def restore_snapshot(workspace: Workspace, snapshot_id: str) -> object:
    """Replaces all files with a snapshot's. It ends every command, job and session."""
    machine, tier = workspace.machine, workspace.tier
    draft = machine.disks / disk_space.DRAFTS / workspace.id
    async with workspace.copying:
        saved = await _own(workspace, snapshot_id)
        try:
            await machine.budget.allocate_draft(draft, tier.disk_image)
            async with workspace.billed():
                await snapshot_files.fill(machine, saved, tier, draft)
            await workspace.replace_disk(draft)
        except OSError as error:
            raise no_disk(error) from None
        finally:
            await asyncio.to_thread(disk_space.erase, draft)
    return {"success": True, "snapshotId": saved.secret, "notice": _NO_PROCESSES}


@tool()
async def delete_snapshot(workspace: Workspace, snapshot_id: str) -> object:
    """Deletes a snapshot. The workspace's files and its forks stay."""
    await erase(workspace.machine, await _own(workspace, snapshot_id))
    return {"success": True, "deleted": True}


SNAPSHOT_TOOLS = (create_snapshot, list_snapshots, restore_snapshot, delete_snapshot)
