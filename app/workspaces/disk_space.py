"""Reserves room on the data volume for workspaces' disks, and erases them.

A disk is bought as an allocated file, ID.new. The first start formats it and renames it to ID.
"""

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


def erase(disk: Path) -> None:
    disk.with_suffix(UNFORMATTED).unlink(missing_ok=True)
    if disk.is_dir():  # A program may have made folders that cannot be entered.
        subprocess.run(["chmod", "-R", "u+rwX", disk], check=False)
        subprocess.run(["rm", "-rf", disk], check=False)
    else:
        disk.unlink(missing_ok=True)
