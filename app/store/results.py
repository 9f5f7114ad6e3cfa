"""Stored results, and the budget that they share."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    delete,
    func,
    insert,
    select,
    text,
    update,
)

from app.errors import ApiError, TooManyError, UnavailableError
from app.store.compression import unpack, unpacked_size
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.prepared import Prepared
from app.store.tables import claims, result_bytes, results
from app.store.volume import Volume
from app.units import MIB

# About the most that one purchase can store.
_LARGEST = 25 * MIB
# A batch is one transaction, for which every purchase waits.
_BATCH_ROWS, _BATCH_BYTES = 200, 2 * MIB
_EVICT_FROM = 0.9

c = claims.c
_ADD = Prepared(insert(results))
_COUNT = Prepared(
    text(
        "INSERT INTO result_bytes VALUES (:payer, :size) "
        "ON CONFLICT (payer) DO UPDATE SET size = result_bytes.size + excluded.size"
    )
)
_SIZE, _THIS = func.length(results.c.body), results.c.id == bindparam("claim")
_OLDEST = select(results.c.id, c.payer, _SIZE).join(claims, c.id == results.c.id)


class ResultBudget(Struct, frozen=True):
    size: int = 4096 * MIB
    """For all payers together. One payer may have half."""
    evicts_delivered: bool = False
    """Whether delivered results go early, so that sales need not stop."""


class Results:
    def __init__(self, database: Database, keep_seconds: float, budget: ResultBudget) -> None:
        self._database, self._keep_seconds, self._budget = database, keep_seconds, budget
        self._volume = database.file and Volume(database.file)
        self._by_payer: Counter[str] = Counter()
        self._added_since_count: Counter[str] = Counter()
        self.total = self._expected = 0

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
        if self.total >= self._budget.size:
            return f"stored results fill their {self._budget.size // MIB} MiB (TOLLBOX_RESULTS_MIB)"
        return self._volume.fault(self._expected * _LARGEST) if self._volume else None

    def error_for(self, payer: str) -> ApiError | None:
        """What a new purchase is refused with, if there is no room for its result."""
        if fault := self.fault():
            return UnavailableError("storage_full", f"Nothing was charged: {fault}.")
        if self._by_payer[payer] >= self._budget.size / 2:
            hours = self._keep_seconds / 3600
            message = f"Your results fill your share of our storage. Each is kept for {hours:g} h."
            return TooManyError("storage_share_used", f"{message} Nothing was charged.")
        return None

    def add(
        self, connection: Connection, claim_id: str, payer: str, packed: bytes, *, lasting: bool
    ) -> None:
        expires_at = None if lasting else time.time() + self._keep_seconds
        _ADD.run(connection, id=claim_id, body=packed, expires_at=expires_at)
        if not lasting:
            self._added_since_count[payer] += len(packed)
            self._count(connection, payer, len(packed))

    def remove(self, connection: Connection, claim_id: str) -> None:
        for _, payer, size in connection.execute(_OLDEST.where(_THIS), {"claim": claim_id}).all():
            connection.execute(delete(results).where(results.c.id == claim_id))
            self._count(connection, payer, -size)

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
        while await self._remove_oldest(results.c.expires_at < time.time()):
            pass

    async def count(self) -> None:
        """Reads the sizes afresh, with what other replicas have stored and pruned."""
        added, self._added_since_count = self._added_since_count, Counter()
        stored: Counter[str] = Counter(dict(await self._database.rows(select(result_bytes))))
        # The read misses a result whose transaction was still open.
        at_most = stored + added.copy() + self._added_since_count.copy()
        self._by_payer = stored | (self._by_payer.copy() & at_most)
        self.total = self._by_payer.total()

    async def maintain(self) -> None:
        """Makes what room it may."""
        if self._volume:
            await asyncio.to_thread(self._volume.maintain)
        await self.count()
        if self._budget.evicts_delivered:
            await self._evict()

    async def _evict(self) -> None:
        delivered = c.delivered_at.is_not(None) & results.c.expires_at.is_not(None)
        most = _EVICT_FROM * self._budget.size
        for payer, _ in self._by_payer.copy().most_common(2):
            theirs = delivered & (c.payer == payer)
            while self._by_payer[payer] > most / 2 and await self._remove_oldest(theirs):
                pass
        if await asyncio.to_thread(self.fault):
            most = min(most, _EVICT_FROM * self.total)
        while self.total > most and await self._remove_oldest(delivered):
            pass

    async def _remove_oldest(self, which: ColumnElement[bool]) -> bool:
        """Removes one small batch. False if there was nothing to remove."""

        def remove(connection: Connection) -> bool:
            lock_for_transaction(connection, "results")
            oldest = _OLDEST.where(which).order_by(results.c.expires_at).limit(_BATCH_ROWS)
            freed: Counter[str] = Counter()
            ids = []
            for claim_id, payer, size in connection.execute(oldest).all():
                if freed.total() < _BATCH_BYTES:
                    ids.append(claim_id)
                    freed[payer] += size
            if ids:
                connection.execute(delete(results).where(results.c.id.in_(ids)))
                connection.execute(
                    update(claims).where(c.id.in_(ids)).values(pruned_at=time.time())
                )
            for payer, size in freed.items():
                self._count(connection, payer, -size)
            emptied = result_bytes.c.payer.in_(freed) & (result_bytes.c.size <= 0)
            connection.execute(delete(result_bytes).where(emptied))
            return bool(ids)

        return await self._database.write(remove)

    def _count(self, connection: Connection, payer: str, size: int) -> None:
        _COUNT.run(connection, payer=payer, size=size)
        self._by_payer[payer] += size
        self.total += size
