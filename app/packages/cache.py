"""The layers on this replica's disk, within a budget."""

import asyncio
import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from app.concurrency import BackgroundTasks
from app.store.volume import floor_of
from tollbox.contract.errors import UnavailableError

KEPT_DAYS = 7
"""After that, a name without a version gets the newest one."""


class Cached(Struct):
    key: str
    name: str
    """Of its folder."""
    payer: str
    versions: list[str]
    size: int
    made_at: float
    used_at: float = 0


class Cache:
    def __init__(self, folder: Path, budget: int) -> None:
        """Removes what was not whole when the last server stopped."""
        self.folder, self.budget = folder.absolute(), budget
        self._layers: dict[str, Cached] = {}
        self._users: Counter[str] = Counter()
        self._promised, self.writes = 0, BackgroundTasks()
        folder.mkdir(mode=0o700, exist_ok=True)
        for record in folder.glob("*.json"):
            with suppress(msgspec.DecodeError):
                found = msgspec.json.decode(record.read_bytes(), type=Cached)
                if (folder / found.name).is_dir():
                    self._layers[found.key] = found
        for name in {it.stem for it in folder.iterdir()} - {
            it.name for it in self._layers.values()
        }:
            self._erase(name)

    def find(self, *keys: str) -> Cached | None:
        return next(filter(None, map(self._layers.get, keys)), None)

    @contextmanager
    def using(self, layer: Cached) -> Iterator[Path]:
        self._users[layer.key] += 1
        layer.used_at = time.time()
        try:
            yield self.folder / layer.name
        finally:
            self._users -= Counter([layer.key])

    @asynccontextmanager
    async def room(self, most: int) -> AsyncIterator[Path]:
        """An empty folder, which is kept only if it is added. Raises UnavailableError."""
        self._promised += most
        folder = self.folder / secrets.token_hex(16)
        try:
            await self.trim()
            if self._volume_lacks() > 0:
                message = "There is no disk for packages just now. Nothing was charged."
                raise UnavailableError("no_room_for_packages", message)
            folder.mkdir()
            folder.chmod(0o777)  # For a box's user. No other can enter the folder above.
            yield folder
        finally:
            self._promised -= most
            if all(each.name != folder.name for each in self._layers.values()):
                await asyncio.shield(asyncio.to_thread(self._erase, folder.name))

    def add(self, layer: Cached) -> None:
        self._layers[layer.key] = layer
        self.writes.start(self._record(layer))

    async def trim(self) -> None:
        """Whoever has filled the most of it yields first."""
        too_old = time.time() - KEPT_DAYS * 86400
        while idle := [each for each in self._layers.values() if not self._users[each.key]]:
            taken: Counter[str] = Counter()
            for each in self._layers.values():
                taken[each.payer] += each.size
            first = min(idle, key=lambda it: (it.made_at > too_old, -taken[it.payer], it.used_at))
            if (
                first.made_at > too_old
                and taken.total() <= self.budget
                and self._volume_lacks() <= 0
            ):
                return
            del self._layers[first.key]
            await asyncio.shield(asyncio.to_thread(self._erase, first.name))

    def _volume_lacks(self) -> int:
        """Packages give way well before sales would stop."""
        return 2 * floor_of(self.folder) + self._promised - shutil.disk_usage(self.folder).free

    async def _record(self, layer: Cached) -> None:
        """Only once its files are on the disk may a later server trust it."""
        await self.trim()
        await asyncio.to_thread(os.sync)
        if self._layers.get(layer.key) is layer:
            with suppress(OSError):
                (self.folder / f"{layer.name}.json").write_bytes(msgspec.json.encode(layer))

    def _erase(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / name, ignore_errors=True)
