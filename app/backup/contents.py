"""What a backup holds of a data folder, beside the ledger and the disks."""

import io
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from sqlalchemy import Connection, select

from app.backup import disks, sqlite
from app.backup.progress import Progress
from app.devnet.anvil import url_if_running
from app.store.folder import DISKS_FOLDER, NODE_FILE, SQLITE_FILE, disks_in, snapshots_in
from app.store.locks import StoreError
from app.store.tables import workspaces

CHAIN_FOLDER = "chain"
LOCAL_FOLDER = "workspace"
"""The data folder of `tollbox workspace`."""
ENTRIES = (SQLITE_FILE, NODE_FILE, DISKS_FOLDER, CHAIN_FOLDER, LOCAL_FOLDER)
_CHAIN_SAVE_SECONDS = 60


def files(
    data_dir: Path, scratch: Path, progress: Progress, faults: list[str]
) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file but the ledger, which must be read first: all that it speaks of is then here.

    A disk that cannot be copied is added to `faults`, so that no buyer can prevent a backup.
    """
    if (data_dir / NODE_FILE).exists():
        yield NODE_FILE, io.BytesIO((data_dir / NODE_FILE).read_bytes())
    if (chain := data_dir / CHAIN_FOLDER).exists():
        for key in sorted(chain.glob("*.key")):
            yield f"{CHAIN_FOLDER}/{key.name}", io.BytesIO(key.read_bytes())
        if state := _chain_state(chain):
            yield f"{CHAIN_FOLDER}/state.json", io.BytesIO(state)
        yield f"{CHAIN_FOLDER}/port", io.BytesIO()
    for disk in disks_in(data_dir):
        progress(f"Copying {disk.name}", 0, 0)
        try:
            with disks.still_copy(disk, scratch) as (name, content):
                yield f"{DISKS_FOLDER}/{name}", content
        except disks.DiskError as error:
            faults.append(str(error))
        except FileNotFoundError:
            if disk.exists():
                raise
    for snapshot in snapshots_in(data_dir):
        with suppress(FileNotFoundError), snapshot.open("rb") as content:
            yield f"{DISKS_FOLDER}/{snapshot.name}", content
    if (local := data_dir / LOCAL_FOLDER / SQLITE_FILE).exists():
        sqlite.snapshot(local, copy := scratch / "local.db", progress)
        with copy.open("rb") as content:
            copy.unlink()
            yield f"{LOCAL_FOLDER}/{SQLITE_FILE}", content
        for name, each in files(local.parent, scratch, progress, faults):
            yield f"{LOCAL_FOLDER}/{name}", each


def _chain_state(chain: Path) -> bytes | None:
    """anvil writes the file anew every second. One from before now may lack a payment."""
    file, started = chain / "state.json", time.time()
    while time.time() < started + _CHAIN_SAVE_SECONDS:
        if not (chain / "port").exists() or not url_if_running(chain):
            return file.read_bytes() if file.exists() else None
        with suppress(FileNotFoundError, msgspec.DecodeError):
            if file.stat().st_mtime > started + 0.5:
                msgspec.json.decode(state := file.read_bytes(), type=msgspec.Raw)
                return state
        time.sleep(0.1)
    raise StoreError(f"the local chain runs, but does not save its state in {file}")


def elsewhere(ledger: Connection, data_dir: Path) -> int:
    """How many of the ledger's workspaces have their disks in another data folder."""
    name = data_dir / NODE_FILE
    here = ("local", name.read_text() if name.exists() else None)
    return sum(node not in here for node in ledger.scalars(select(workspaces.c.node)))
