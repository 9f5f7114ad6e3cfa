"""Tells the ledger that a workspace has reached its buyer, by whatever way its URL got there."""

import time
from collections.abc import Awaitable, Callable

from sqlalchemy import select, update

from app.store.db import Database
from app.store.tables import claims
from app.workspaces.orders import NewWorkspace
from app.workspaces.registry import Record

_c = claims.c


class Deliveries:
    """An undelivered purchase is refunded if its workspace is gone, so one that was used must
    never pass for that."""

    def __init__(
        self, database: Database, result_of: Callable[[str], Awaitable[bytes | None]]
    ) -> None:
        self._database, self._result_of = database, result_of
        self._noted: set[str] = set()

    async def note(self, record: Record) -> None:
        if record.id in self._noted:
            return
        owed = (_c.payer == record.owner, _c.product == NewWorkspace.product)
        owed_now = select(_c.id).where(*owed, _c.delivered_at.is_(None), _c.stored_at.is_not(None))
        for (claim_id,) in await self._database.rows(owed_now):
            if record.id.encode() in (await self._result_of(claim_id) or b""):
                this = update(claims).where(_c.id == claim_id)
                await self._database.change(this, delivered_at=time.time())
        self._noted.add(record.id)
