"""A consistent copy of the database and of workspaces' disks, taken while the service runs."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from app.store.db import Database
from app.store.locks import StoreError

_TRIES = 3


def back_up(database: Database, target: Path) -> None:
    """Writes an SQLite file, or an archive for pg_restore. Never overwrites."""
    try:
        target.touch(0o600, exist_ok=False)
    except OSError as error:
        raise StoreError(f"cannot create {target}: {error.strerror}") from None
    try:
        if database.file is None:
            _dump(database, target)
        else:
            with closing(sqlite3.connect(database.file)) as source:
                source.execute("VACUUM INTO ?", (str(target),))
        with target.open("rb") as written:
            os.fsync(written.fileno())
    except BaseException as error:
        target.unlink()
        if isinstance(error, sqlite3.Error | OSError):
            raise StoreError(f"cannot write {target}: {error}") from None
        raise


def back_up_disks(data_dir: Path, target: Path) -> int:
    """Copies a data folder's disks to a new folder of the same layout. Returns how many."""
    try:
        target.mkdir(0o700)
        (copies := target / "workspaces").mkdir(0o700)
        if (data_dir / "node").exists():  # The database knows the disks' machine by this name.
            shutil.copy(data_dir / "node", target)
    except OSError as error:
        raise StoreError(f"cannot create {target}: {error.strerror}") from None
    # A name with a suffix is room for a disk that has never been used.
    disks = [disk for disk in sorted(data_dir.glob("workspaces/*")) if not disk.suffix]
    faults = [f"{disk.name}: {fault}" for disk in disks if (fault := _copy(disk, copies))]
    os.sync()
    if faults:
        raise StoreError("\n".join([f"{target} has every disk but these:", *faults]))
    return len(disks)


def _copy(disk: Path, target: Path) -> str | None:
    """Why it failed, if it did. An image that stood still meanwhile is as after a power cut."""
    sparse = ["--sparse=always"] if sys.platform == "linux" else []
    fault = "it kept changing; try again when it is idle"
    try:
        for _ in range(_TRIES):
            before = disk.stat().st_mtime_ns
            command = ["cp", "-a", *sparse, "--", str(disk), str(target)]
            done = subprocess.run(command, capture_output=True, check=False)
            if done.returncode:
                fault = done.stderr.decode(errors="replace").strip() or "cp failed"
                break
            if disk.stat().st_mtime_ns == before:
                return None
    except FileNotFoundError:
        fault = "it was removed meanwhile"
    if (torn := target / disk.name).is_file():
        torn.unlink()
    return fault


def _dump(database: Database, target: Path) -> None:
    if not shutil.which("pg_dump"):
        raise StoreError("pg_dump is missing: install postgresql-client, at the server's version")
    url = database.engine.url
    # On the command line, the password would show in the process list.
    address = url._replace(drivername="postgresql", password=None).render_as_string()
    password = {"PGPASSWORD": url.password} if url.password else {}
    command = [
        "pg_dump",
        "--format=custom",
        "--no-owner",
        f"--file={target}",
        f"--dbname={address}",
    ]
    done = subprocess.run(command, env=os.environ | password, capture_output=True, check=False)
    if done.returncode:
        raise StoreError(f"pg_dump failed: {done.stderr.decode(errors='replace').strip()}")
