"""Stored results, and the room for the next one."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from sqlalchemy import Connection, bindparam, delete, func, insert, select

from app.store import budget, pruning
from app.store.compression import unpack, unpacked_size
from app.store.db import Database
from app.store.prepared import Prepared
from app.store.tables import result_bytes, results
from app.store.volume import Volume
from app.units import MIB
from tollbox.contract.errors import ApiError, TooManyError, UnavailableError

# About the most that one purchase can store.
_LARGEST = 25 * MIB
# Choosing what to evict reads every row's size, so it is done seldom, for much.
_EVICT_FROM, _EVICT_TO = 0.9, 0.8

_ADD = Prepared(insert(results))
_SIZE, _THIS = func.length(results.c.body), results.c.id == bindparam("claim")
_HEAVY = select(result_bytes.c.payer).where(result_bytes.c.size > _LARGEST)


class ResultBudget(Struct, frozen=True):
    size: int = 4096 * MIB
    """What the operator allows. A small volume allows less."""


class Results:
    def __init__(self, database: Database, keep_seconds: float, wanted: ResultBudget) -> None:
        self._database, self._keep_seconds = database, keep_seconds
        self._volume = database.file and Volume(database.file)
        self.budget = budget.size_on(database, wanted.size)
        self._heavy: set[str] = set()
        self._evicting = asyncio.Lock()
        self.total = self._lasting = self._expected = 0

    @contextmanager
    def expected(self) -> Iterator[None]:
        """Keeps room on the disk for a result that is being made."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    def fault(self) -> str | None:
        """Why no further result can be taken on. It may wait for the disk."""
        return self._volume.fault(self._expected * _LARGEST) if self._volume else None

    def error_for(self, payer: str) -> ApiError | None:
        """What a new purchase is refused with, if there is no room for its result."""
        if payer in self._heavy and self._used() > self.budget + 4 * _LARGEST:
            message = "Your results come faster than we can make room. Nothing was charged."
            return TooManyError("storage_share_used", message)
        if self.fault():
            message = "The server's storage is full. Nothing was charged; try again later."
            return UnavailableError("storage_full", message)
        return None

    def add(
        self, connection: Connection, claim_id: str, payer: str, packed: bytes, *, lasting: bool
    ) -> None:
        expires_at = None if lasting else time.time() + self._keep_seconds
        _ADD.run(connection, id=claim_id, body=packed, expires_at=expires_at)
        budget.count(connection, budget.LASTING if lasting else budget.RESULTS, payer, len(packed))
        self.total += len(packed)

    def remove(self, connection: Connection, claim_id: str, payer: str) -> None:
        """Of a run, to make way for the one that is done again."""
        removed = delete(results).where(results.c.id == claim_id).returning(_SIZE)
        for size in connection.scalars(removed).all():
            budget.count(connection, budget.RESULTS, payer, -size)
            self.total -= size

    async def size(self, claim_id: str) -> int:
        """The length of what `get` would return, without reading it."""
        start = select(func.substr(results.c.body, 1, 18), _SIZE).where(_THIS)
        found = await self._database.rows(start, claim=claim_id)
        return unpacked_size(*found[0]) if found else 0

    async def get(self, claim_id: str) -> bytes | None:
        """None if it has been pruned."""
        found = await self._database.rows(select(results.c.body).where(_THIS), claim=claim_id)
        return await asyncio.to_thread(unpack, found[0].body) if found else None

    async def prune(self) -> None:
        await pruning.remove_expired(self._database, results)

    async def count(self) -> None:
        """Reads the sizes afresh, with what the feed and other replicas have stored and pruned."""
        usage = await self._database.read(budget.usage)
        self.total, self._lasting = usage.total, usage.lasting
        self._heavy = {row.payer for row in await self._database.rows(_HEAVY)}

    async def keep_to_budget(self) -> None:
        """Costs nothing while there is room, so it may be called often."""
        async with self._evicting:
            if self._used() > _EVICT_FROM * self.budget:
                await self.count()
                await pruning.evict(self._database, self._used() - int(_EVICT_TO * self.budget))
                await self.count()

    async def maintain(self) -> None:
        """Counts, and makes room on a volume that something else has left too little of."""
        await self.count()
        if not self._volume:
            return
        async with self._evicting:
            promised = self._expected * _LARGEST
            await asyncio.to_thread(self._volume.maintain, promised)
            lacking = await asyncio.to_thread(self._volume.lacks, promised)
            # If more than half would have to go, buyers are not the cause.
            if 0 < lacking <= (self.total - self._lasting) // 2:
                await pruning.evict(self._database, lacking)
                await asyncio.to_thread(self._volume.maintain, promised)

    def _used(self) -> int:
        """Posts from before the budget, or from under a larger one, never push out all results."""
        return self.total - max(self._lasting - self.budget // 2, 0)
