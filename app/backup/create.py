"""Writes a backup. It only reads the database and the data folder, so a server may be running."""

import errno
import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from app import VERSION
from app.backup import archive, contents, disks, postgres, sqlite
from app.backup.progress import Progress
from app.store.db import schema_version
from app.store.folder import (
    DISKS_FOLDER,
    NODE_FILE,
    SQLITE_FILE,
    check_folder,
    disks_in,
    snapshots_in,
)
from app.store.locks import StoreError


def back_up(url: str | None, data_dir: Path, target: Path, progress: Progress) -> int:
    """Never overwrites. Returns how many workspaces have their disks on other machines."""
    check_folder(url, data_dir)
    if not url and not (data_dir / SQLITE_FILE).exists():
        raise StoreError(
            f"there is no ledger in {data_dir}: pass the server's --data-dir, "
            "or set TOLLBOX_DATABASE_URL"
        )
    faults: list[str] = []
    try:
        if os.path.lexists(target):
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        # Until it is whole, the backup has another name.
        with tempfile.TemporaryDirectory(".partial", f"{target.name}.", target.parent) as scratch:
            whole = Path(scratch, "backup")
            elsewhere = _write(url, data_dir, whole, progress, faults)
            target.touch(0o600, exist_ok=False)
            whole.replace(target)
        sync(target.parent)
    except OSError as error:
        why = "the disk is full" if error.errno == errno.ENOSPC else error
        raise StoreError(f"cannot write {target}: {why}") from None
    except sqlite3.Error as error:
        raise StoreError(f"cannot copy the ledger to {target}: {error}") from None
    if faults:
        raise StoreError("\n".join([f"{target} was written, but is not complete:", *faults]))
    return elsewhere


def _write(
    url: str | None, data_dir: Path, target: Path, progress: Progress, faults: list[str]
) -> int:
    manifest = archive.Manifest(release=VERSION, taken_at=time.time())
    ledger = target.with_name(SQLITE_FILE)
    if url:
        postgres.snapshot(url, ledger, progress)
    else:
        sqlite.snapshot(data_dir / SQLITE_FILE, ledger, progress)
    with sqlite.transaction(ledger) as connection:
        if schema_version(connection) is None:
            raise StoreError(f"there is no ledger in {data_dir / SQLITE_FILE}")
        elsewhere = contents.elsewhere(connection, data_dir)
    target.touch(0o600)
    with target.open("wb") as file, archive.writing(file, manifest, progress) as backup:
        with ledger.open("rb") as content:
            backup.add(SQLITE_FILE, content)
        ledger.unlink()
        for name, each in contents.files(data_dir, target.parent, progress, faults):
            backup.add(name, each)
    sync(target)
    return elsewhere


def copy_disks(data_dir: Path, target: Path, progress: Progress) -> int:
    """Copies the disks to a new folder, laid out as a data folder is. Returns how many."""
    target.mkdir(0o700)
    (copies := target / DISKS_FOLDER).mkdir(0o700)
    if (data_dir / NODE_FILE).exists():
        shutil.copy(data_dir / NODE_FILE, target)
    for disk in disks_in(data_dir):
        progress(f"Copying {disk.name}", 0, 0)
        with suppress(FileNotFoundError):  # Its owner has removed it meanwhile.
            disks.copy_to(disk, copies)
    for snapshot in snapshots_in(data_dir):
        with suppress(FileNotFoundError):
            shutil.copy(snapshot, copies)
    os.sync()
    return len(disks_in(target))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
