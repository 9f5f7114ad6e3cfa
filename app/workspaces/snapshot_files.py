"""A snapshot's file: the archive that the guest made, compressed. The server never looks inside."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

import zstandard
from msgspec import Struct

from app.sandbox.mux import Channel, ClosedError
from app.sandbox.program import SandboxError
from app.sandbox.tiers import Tier
from app.store.folder import SNAPSHOT
from app.units import MIB
from app.workspaces import disk_space, guest_replies
from app.workspaces.disk_budget import no_disk
from app.workspaces.guest.pipes import STDOUT
from app.workspaces.snapshot_rows import Saved
from app.workspaces.workspace import Machine
from tollbox.contract.errors import GoneError, TooLargeError, UnavailableError

COPY_SECONDS = 600
_BATCH = 2 * MIB


class Room(Struct, frozen=True):
    compressed: int
    plain: int


def file_of(machine: Machine, saved: Saved) -> Path:
    return machine.disks / (saved.id + SNAPSHOT)


async def save(channel: Channel, target: Path, room: Room) -> int:
    """Writes what the guest sends, and returns the file's size. Raises OSError and ApiError."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    batch, plain, writing = bytearray(), 0, None
    with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:

        def write(data: bytearray) -> None:
            file.write(compressor.compress(data))
            if file.tell() > room.compressed or plain > room.plain:
                raise TooLargeError("too_large", "The snapshot is larger than the disk's files.")
            if sys.platform == "linux":  # It starts the writing that `fsync` will wait for.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        try:
            while (message := await channel.receive())[:1] == STDOUT:
                batch += memoryview(message)[1:]
                if len(batch) >= _BATCH:
                    if writing:
                        await asyncio.shield(writing)
                    plain += len(batch)
                    writing = asyncio.ensure_future(asyncio.to_thread(write, batch))
                    batch = bytearray()
        finally:
            if writing:
                await writing
        guest_replies.result(message, guest_replies.Done, "The snapshot")
        await asyncio.to_thread(write, batch)
        file.write(compressor.flush())
        file.flush()
        await asyncio.to_thread(os.fsync, file.fileno())
        return file.tell()


async def fill(machine: Machine, saved: Saved, tier: Tier, disk: Path) -> None:
    """Makes `disk`, with the snapshot's files, in a box that runs nothing else. Raises ApiError."""
    try:
        if file_of(machine, saved).stat().st_size != saved.size:  # zstandard would not notice.
            raise FileNotFoundError
        with zstandard.open(file_of(machine, saved), "rb") as content:
            async with (
                asyncio.timeout(COPY_SECONDS),
                machine.readers.open(tier, disk, cpu=tier.cpu) as session,
            ):
                with session.mux.open(do="unpack") as channel:
                    with suppress(ClosedError):  # If it has given up, its reply says why.
                        while batch := await asyncio.to_thread(content.read, _BATCH):
                            await channel.send(batch)
                        channel.end()
                    await guest_replies.head(channel, guest_replies.Done, "The snapshot")
        await asyncio.to_thread(disk_space.sync, disk, whole=True)
        await asyncio.to_thread(disk_space.sync, disk.parent)
    except (FileNotFoundError, zstandard.ZstdError):
        message = "The snapshot's file is missing or damaged. The operator may have a backup."
        raise GoneError("snapshot_missing", message) from None
    except (SandboxError, ClosedError, TimeoutError):
        raise UnavailableError("sandbox_failed", "The snapshot could not be unpacked.") from None
    except OSError as error:
        raise no_disk(error) from None
