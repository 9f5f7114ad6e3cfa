"""Reserves room on the data volume for workspaces' disks, and erases them.

A disk is bought as an allocated file, ID.new. The first start formats it and renames it to ID.
"""

import ctypes
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

from app.units import MIB

# The ledger may share the volume.
KEPT_FREE = 1024 * MIB
# A disk that is already paid for may take more of that room.
KEPT_FREE_AT_START = 128 * MIB
UNFORMATTED = ".new"
UNSOLD = ".unsold"
"""An empty file beside a fork's disk, until its sale is known to be in the registry."""
DRAFTS = "drafts.d"
"""For what is not whole yet. A disk has its own name there, since its user id is from that."""
_HERE, _EXCHANGE = -100, 2


def unallocated(disk: Path, size: int) -> int:
    """How many of the disk's bytes the volume has yet to give it. `size` is that of a new one."""
    for file in (disk, disk.with_suffix(UNFORMATTED), disk):  # A start may rename it meanwhile.
        try:
            found = file.stat()
            return max(0, (found.st_size if file == disk else size) - found.st_blocks * 512)
        except FileNotFoundError:
            continue
    return size


def share(folder: Path) -> int:
    """What all disks together may take of the volume."""
    return shutil.disk_usage(folder).total // 2


def check_room(folder: Path, needed: int) -> None:
    """Raises OSError."""
    if (free := shutil.disk_usage(folder).free) < needed:
        message = f"the data volume has {free // MIB} MiB free, and needs {needed // MIB} MiB"
        raise OSError(errno.ENOSPC, message)


def check_room_for_new(folder: Path, size: int, held: dict[str, int]) -> None:
    """`held` has the size of every other disk, by name. Raises OSError."""
    if sum(held.values()) + size > (most := share(folder)):
        raise OSError(errno.ENOSPC, f"disks may take {most // MIB} MiB, half of the data volume")
    # An earlier release's disks are sparse until they are next opened.
    owed = sum(unallocated(folder / name, its_size) for name, its_size in held.items())
    check_room(folder, size + owed + KEPT_FREE)


def allocate(disk: Path, size: int) -> None:
    """Raises OSError."""
    with disk.with_suffix(UNFORMATTED).open("xb") as file:
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, size)


def sync(path: Path, *, whole: bool = False) -> None:
    """With `whole`, also all that is in a disk that is a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if whole and path.is_dir():
            ctypes.CDLL(None).syncfs(descriptor)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(draft: Path, target: Path) -> None:
    """In one step, and for good. What was there is then gone, or at `draft`. Raises OSError."""
    if not target.is_dir():
        draft.replace(target)
    elif ctypes.CDLL(None, use_errno=True).renameat2(
        _HERE, bytes(draft), _HERE, bytes(target), _EXCHANGE
    ):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    sync(target.parent)


def erase(disk: Path) -> None:
    disk.with_suffix(UNFORMATTED).unlink(missing_ok=True)
    if disk.is_dir():  # A program may have made folders that cannot be entered.
        subprocess.run(["chmod", "-R", "u+rwX", disk], check=False)
        subprocess.run(["rm", "-rf", disk], check=False)
    else:
        disk.unlink(missing_ok=True)
