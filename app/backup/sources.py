"""Lays out a backup of any release as a data folder, with its ledger in SQLite."""

import sqlite3
from pathlib import Path

from sqlalchemy import select

from app.backup import archive, contents, disks, pg_dump, sqlite
from app.backup.progress import Progress
from app.store.db import schema_version
from app.store.folder import DISKS_FOLDER, NODE_FILE, SQLITE_FILE
from app.store.locks import StoreError
from app.store.tables import workspaces


def lay_out(
    source: Path, disks_from: Path | None, folder: Path, progress: Progress
) -> archive.Manifest:
    """`source` may be a copied data folder. Raises StoreError."""
    if source.is_dir():
        source, disks_from = source / SQLITE_FILE, disks_from or source
        if not source.exists():
            raise StoreError(f"there is no {source}: name the backup's file, and this with --disks")
    if disks_from and not any((disks_from / name).exists() for name in (NODE_FILE, DISKS_FOLDER)):
        raise StoreError(f"{disks_from} has no {NODE_FILE} and no {DISKS_FOLDER}/")
    with source.open("rb") as file:
        start = file.read(len(sqlite.MAGIC))
    if disks_from and start.startswith(archive.MAGIC):
        raise StoreError(f"{source} holds its disks: --disks is for an earlier release's backup")
    manifest = _read(source, start, folder, progress)
    with sqlite.transaction(folder / SQLITE_FILE) as ledger:
        if schema_version(ledger) is None:
            raise StoreError(f"{source} holds no ledger")
        node = ledger.scalar(select(workspaces.c.node))
    if disks_from:
        _copy_files(disks_from, folder, progress)
    # An SQLite ledger has one machine, whose name its workspaces know.
    if start == sqlite.MAGIC and node and not (folder / NODE_FILE).exists():
        (folder / NODE_FILE).write_text(node)
    for each in (folder, folder / contents.LOCAL_FOLDER):
        for packed in sorted(each.glob(f"{DISKS_FOLDER}/*{disks.PACKED}")):
            disks.unpack(packed)
    return manifest


def _read(source: Path, start: bytes, folder: Path, progress: Progress) -> archive.Manifest:
    manifest, ledger = archive.Manifest(), folder / SQLITE_FILE
    try:
        if start.startswith(archive.MAGIC):
            manifest = archive.unpack(source, folder, progress)
        elif start == sqlite.MAGIC:
            sqlite.snapshot(source, ledger, progress)
        elif start.startswith(pg_dump.MAGIC):
            pg_dump.convert(source, ledger, progress)
        else:
            raise StoreError(f"{source} is not a backup, or its start is damaged")
        progress("Checking the ledger", 0, 0)
        sqlite.check(ledger)
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot copy the ledger of {source}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise StoreError(f"{source} is damaged: {error}") from None
    return manifest


def _copy_files(source: Path, folder: Path, progress: Progress) -> None:
    faults: list[str] = []
    for name, content in contents.files(source, folder.parent, progress, faults):
        archive.write_sparse(content, folder / name)
    if faults:
        raise StoreError("\n".join(faults))
