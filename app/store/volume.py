"""The volume that holds the SQLite file: whether it has room, and the room kept for the ledger."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import structlog

from app.units import MIB

log = structlog.get_logger()

RESERVE_FILE = "ledger.reserve"
_RESERVE_BYTES = 64 * MIB
_LEAST_FLOOR, _MOST_FLOOR = 64 * MIB, 512 * MIB
_VACUUM_PAGES = 2048


def floor_of(path: Path) -> int:
    """The free space under which sales stop, on the volume that holds `path`."""
    return min(max(shutil.disk_usage(path).total // 20, _LEAST_FLOOR), _MOST_FLOOR)


class Volume:
    """Sales stop at a floor of free space. Should something else fill the disk all the same, a
    reserve file is deleted, so that the ledger can finish its purchases and prune. Every method
    may wait for the disk."""

    def __init__(self, database_file: Path) -> None:
        self._file = database_file.resolve()
        self._reserve = self._file.with_name(RESERVE_FILE)
        total = shutil.disk_usage(self._file).total
        self._floor = floor_of(self._file)
        self._reserve_bytes = min(total // 8, _RESERVE_BYTES)
        self._reusable = 0

    def fault(self, promised: int = 0) -> str | None:
        """Says so if the room is under the floor, once `promised` more bytes are written."""
        free = shutil.disk_usage(self._file).free
        if free < self._reserve_bytes // 2:
            self.give_up_reserve()
        # The file's own free pages take results, but not its log.
        if free + min(self._reusable, self._floor // 2) >= self._floor + promised:
            return None
        needed = (self._floor + promised) // MIB
        return f"the data disk is nearly full: {free // MIB} MiB are free, and sales need {needed}"

    def lacks(self, promised: int) -> int:
        """How much the database would have to give up to end a fault."""
        return self._floor + promised - shutil.disk_usage(self._file).free - self._reusable

    def give_up_reserve(self) -> None:
        with suppress(FileNotFoundError):
            self._reserve.unlink()
            log.warning("disk_full", reason="the ledger now writes into its reserve")

    def maintain(self, promised: int = 0) -> None:
        """Keeps the reserve while there is room for it, and shrinks the file while there is not."""
        if self._reusable or self.fault(promised):
            self._shrink()
        elif not self._reserve.exists() and not self.fault(promised + self._reserve_bytes):
            with suppress(OSError, AttributeError), self._reserve.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, self._reserve_bytes)  # macOS lacks it.

    def _shrink(self) -> None:
        with closing(sqlite3.connect(self._file, timeout=1, isolation_level=None)) as database:

            def pragma(text: str) -> int:
                return int(database.execute(f"PRAGMA {text}").fetchone()[0])

            with suppress(sqlite3.OperationalError):  # It is busy or too full: the next try may do.
                page, can_shrink = pragma("page_size"), pragma("auto_vacuum")
                while can_shrink and pragma("freelist_count"):
                    database.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
                self._reusable = pragma("freelist_count") * page
                # A file from before incremental vacuum is rewritten once, when that fits.
                in_use = pragma("page_count") * page - self._reusable
                if 2 * in_use < min(self._reusable, shutil.disk_usage(self._file).free):
                    database.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
                    self._reusable = 0
                pragma("wal_checkpoint(TRUNCATE)")
