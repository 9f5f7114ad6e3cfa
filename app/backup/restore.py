"""Fills an empty database and data folder from a backup.

All is first laid out and checked in RESTORE_FOLDER, and no server opens a data folder that has one.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from sqlalchemy import Connection, delete, select

from app.accounting.recovery import mark_restored
from app.backup import contents, postgres, sources, sqlite
from app.backup.archive import Manifest
from app.backup.progress import Progress
from app.store.db import migrate, schema_version
from app.store.folder import (
    DISKS_FOLDER,
    NODE_FILE,
    RESTORE_FOLDER,
    SQLITE_FILE,
    disks_in,
    is_used,
    server_lock,
)
from app.store.locks import StoreError
from app.store.tables import replicas, workspaces

_PLAN = "plan.json"
_SQLITE_FILES = [SQLITE_FILE + suffix for suffix in ("", "-wal", "-shm")]


class Restored(msgspec.Struct, frozen=True):
    manifest: Manifest
    disks: int
    without_disk: int
    """Workspaces whose disks are not here: on another replica, never used, or lost."""


class _Plan(msgspec.Struct, frozen=True):
    """Written before the first file is moved in, for the next restore if this one is stopped."""

    restored: Restored
    stamp: str | None


def restore(
    source: Path,
    url: str | None,
    data_dir: Path,
    progress: Progress,
    *,
    disks_from: Path | None = None,
    disks_only: bool = False,
) -> Restored:
    """With `disks_only`, PostgreSQL already has the ledger. Raises StoreError."""
    work = data_dir / RESTORE_FOLDER
    laid_out, plan = work / "data", work / _PLAN
    with _locked(data_dir):
        if plan.exists() and (finished := _recover(url, data_dir)):
            return finished
        _check_empty(data_dir)
        try:
            with ExitStack() as stack:
                database = stack.enter_context(postgres.transaction(url)) if url else None
                if disks_only and (database is None or schema_version(database) is None):
                    raise StoreError("--disks-only needs a restored ledger in TOLLBOX_DATABASE_URL")
                if filling := None if disks_only else database:
                    postgres.take_empty(filling)
                work.mkdir(0o700, exist_ok=True)
                _remove(laid_out)
                laid_out.mkdir(0o700)
                manifest = sources.lay_out(source, disks_from, laid_out, progress)
                with sqlite.transaction(laid_out / SQLITE_FILE) as ledger:
                    _bring_up_to_date(ledger, manifest)
                    restored = _summary(ledger, manifest, laid_out)
                if filling:
                    postgres.fill(filling, laid_out / SQLITE_FILE, progress)
                if database:
                    (laid_out / SQLITE_FILE).unlink()
                _move_in(data_dir, _Plan(restored, postgres.stamp(filling) if filling else None))
        except BaseException:
            if not plan.exists():
                _remove(work)
            raise
        _finish(work)
    return restored


def _bring_up_to_date(ledger: Connection, manifest: Manifest) -> None:
    """What this writes reaches either database together with the rest of the ledger."""
    migrate(ledger)
    ledger.execute(delete(replicas))
    mark_restored(ledger, manifest.taken_at)


def _summary(ledger: Connection, manifest: Manifest, folder: Path) -> Restored:
    present = {disk.name for disk in disks_in(folder)}
    used = select(workspaces.c.id).where(workspaces.c.used_at > workspaces.c.created_at)
    return Restored(manifest, len(present), len(set(ledger.scalars(used)) - present))


@contextmanager
def _locked(data_dir: Path) -> Iterator[None]:
    """A refusal takes away the folder and the lock's file, if they were made for it."""
    lock = data_dir / "server.lock"
    made = [path for path in (lock, data_dir, *data_dir.parents) if not path.exists()]
    data_dir.mkdir(mode=0o711, parents=True, exist_ok=True)
    with server_lock(data_dir, f"a server or another restore is using {data_dir}: stop it first"):
        try:
            yield
        except BaseException:
            for path in made:
                with suppress(OSError):
                    path.unlink() if path == lock else path.rmdir()
            raise


def _check_empty(data_dir: Path) -> None:
    """What a server leaves before its first sale is no loss."""
    taken = [data_dir / SQLITE_FILE] if is_used(data_dir / SQLITE_FILE) else []
    for name in (DISKS_FOLDER, contents.CHAIN_FOLDER, contents.LOCAL_FOLDER):
        taken += [data_dir / name] if any(data_dir.glob(f"{name}/*")) else []
    if taken:
        raise StoreError(f"the data folder is not empty: name a new one, or move {taken[0]} away")


def _move_in(data_dir: Path, plan: _Plan) -> None:
    work = data_dir / RESTORE_FOLDER
    (draft := work / "draft").write_bytes(msgspec.json.encode(plan))
    os.sync()
    draft.rename(work / _PLAN)
    os.sync()
    for name in (*_SQLITE_FILES, NODE_FILE):
        (data_dir / name).unlink(missing_ok=True)
    for name in contents.ENTRIES:
        if (work / "data" / name).exists():
            (work / "data" / name).replace(data_dir / name)
    os.sync()


def _recover(url: str | None, data_dir: Path) -> Restored | None:
    """Ends a restore that was stopped after PostgreSQL committed, and takes back any other."""
    work = data_dir / RESTORE_FOLDER
    plan = msgspec.json.decode((work / _PLAN).read_bytes(), type=_Plan)
    if url and plan.stamp:
        with postgres.transaction(url) as database:
            if postgres.has_stamp(database, plan.stamp):
                _finish(work)
                return plan.restored
    for name in (*contents.ENTRIES, *_SQLITE_FILES):
        _remove(data_dir / name)
    (work / _PLAN).unlink()
    return None


def _finish(work: Path) -> None:
    # In one step: without its plan, the folder would say that nothing had been moved in.
    done = work.with_suffix(".done")
    _remove(done)
    _remove(work.rename(done))
    os.sync()


def _remove(path: Path) -> None:
    if path.is_dir():  # A program may have made folders that cannot be entered.
        subprocess.run(["chmod", "-R", "u+rwX", path], check=False)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
