"""Copies of workspaces' disks, as each was at one moment, whether or not it is running."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from app.backup.archive import write_sparse
from app.store.locks import StoreError

PACKED = ".tar"
"""Ends the name of a disk that is a folder, which a server without root makes."""
_TRIES = 5
# cron's PATH lacks the folders of losetup and fsfreeze.
_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
# A file's time of change moves in steps of up to 10 ms.
_CLOCK_STEP = 0.02


class DiskError(StoreError):
    """One disk cannot be copied, which says nothing of the others."""


@contextmanager
def still_copy(disk: Path, scratch: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Its name in a backup, and its bytes. Raises FileNotFoundError if it is removed meanwhile."""
    with tempfile.TemporaryFile(dir=scratch) as copy:
        is_folder = disk.is_dir()
        for _ in range(_TRIES):
            copy.seek(0)
            copy.truncate()
            if not (fault := (_pack if is_folder else _copy_image)(disk, copy)):
                break
            disk.stat()
        else:
            raise DiskError(f"cannot copy the disk {disk}: {fault}")
        copy.seek(0)
        yield disk.name + PACKED * is_folder, copy


def copy_to(disk: Path, folder: Path) -> None:
    """As it is kept in a data folder."""
    with still_copy(disk, folder) as (name, content):
        write_sparse(content, folder / name)
    if name.endswith(PACKED):
        unpack(folder / name)


def unpack(packed: Path) -> None:
    """GNU tar refuses a name with `..`, and makes links last, so nothing lands outside."""
    (folder := packed.with_suffix("")).mkdir(0o700)
    options = ["--extract", "--same-permissions", "--no-same-owner", f"--directory={folder}"]
    with packed.open("rb") as content:
        done = subprocess.run(["tar", *options], stdin=content, capture_output=True, check=False)
    if done.returncode:
        raise StoreError(f"cannot unpack the disk {folder.name}: {_why(done)}")
    packed.unlink()


def _why(done: subprocess.CompletedProcess[bytes]) -> str:
    first_line = done.stderr.decode(errors="replace").partition("\n")[0]
    return first_line or f"{done.args[0]} ended with {done.returncode}"


def _run(
    command: list[str], copy: IO[bytes], *descriptors: int
) -> subprocess.CompletedProcess[bytes]:
    # In a session of its own, which no signal to this process's group reaches. `subprocess.run`
    # would kill it if this process were interrupted.
    with subprocess.Popen(
        command,
        stdout=copy,
        stderr=subprocess.PIPE,
        env=_ENVIRONMENT,
        pass_fds=descriptors,
        start_new_session=True,
    ) as process:
        errors = process.communicate()[1]
    return subprocess.CompletedProcess(command, process.returncode, b"", errors)


def _pack(disk: Path, copy: IO[bytes]) -> str | None:
    # In a user namespace, the owner reads files whatever modes a program gave them.
    as_owner = ["unshare", "--map-root-user"] if os.geteuid() else []
    done = _run([*as_owner, "tar", "--create", "--sparse", f"--directory={disk}", "."], copy)
    # A folder cannot be frozen. 1 says that a file changed while it was read.
    return None if done.returncode in (0, 1) else _why(done)


def _copy_image(disk: Path, copy: IO[bytes]) -> str | None:
    with ExitStack() as stack:
        if (mounted := _open_mount(disk, stack)) is not None:
            script = Path(__file__).with_name("freeze.sh")
            if not _run(["sh", str(script), str(disk), str(mounted)], copy, mounted).returncode:
                return None
    # An image that stands still is as a power cut would leave it, which ext4's journal repairs.
    before = disk.stat().st_mtime_ns
    time.sleep(_CLOCK_STEP)
    sparse = ["--sparse=always"] if sys.platform == "linux" else []
    if (done := _run(["cp", *sparse, "--", str(disk), "/dev/stdout"], copy)).returncode:
        return _why(done)
    if disk.stat().st_mtime_ns != before:
        return "it is being written, and only root on the server's machine can hold it still"
    return None


def _open_mount(disk: Path, stack: ExitStack) -> int | None:
    """A descriptor of the image's file system, which is mounted in a sandbox's namespace."""
    devices = _devices(disk)
    for mounts in Path("/proc").glob("[0-9]*/mountinfo") if devices else ():
        with suppress(OSError):  # The process has ended, or is another user's.
            for line in mounts.read_bytes().splitlines():
                _, _, device, _, escaped, *_ = line.split()
                if device.decode() not in devices:
                    continue
                point = escaped.decode("unicode_escape").encode("latin-1")
                opened = os.open(bytes(mounts.with_name("root")) + point, os.O_DIRECTORY)
                stack.callback(os.close, opened)
                # Now that it is open, its loop device cannot pass to another image.
                found = os.fstat(opened).st_dev
                if f"{os.major(found)}:{os.minor(found)}" in _devices(disk):
                    return opened
    return None


def _devices(disk: Path) -> list[str]:
    if sys.platform != "linux" or os.geteuid():
        return []
    listing = ["losetup", "--noheadings", "--output=MAJ:MIN", "--associated", str(disk)]
    done = subprocess.run(listing, env=_ENVIRONMENT, capture_output=True, text=True, check=False)
    return done.stdout.split()
