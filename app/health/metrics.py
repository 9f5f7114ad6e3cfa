"""Reads the gauges when Prometheus asks."""

import time
from contextlib import suppress

from prometheus_client import generate_latest
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from app.accounting import totals
from app.executions.engine import Engine
from app.payments.channel.collector import unclaimed
from app.store.db import Database
from app.store.tables import result_bytes
from app.telemetry import OWED, POOL, RESULT_BYTES, SLOTS, UNCLAIMED, UNCLAIMED_AGE
from app.units import UNITS_PER_DOLLAR


def _read_ledger(connection: Connection) -> None:
    RESULT_BYTES.set(connection.scalar(select(func.sum(result_bytes.c.size))) or 0)
    amount, since = unclaimed(connection)
    UNCLAIMED.set(amount / UNITS_PER_DOLLAR)
    UNCLAIMED_AGE.set(time.time() - since if since else 0)
    for reason, which in totals.ATTENTION.items():
        OWED.labels(reason).set(totals.total(connection, which)[0])


class Metrics:
    def __init__(self, engine: Engine, database: Database) -> None:
        self._engine, self._database = engine, database

    async def render(self) -> bytes:
        POOL.clear()  # A kind that has left the pool must not keep its last count.
        for (tier, boot), count in self._engine.pool.warm.items():
            POOL.labels(tier, boot).set(count)
        for state in ("total", "free", "queued"):
            SLOTS.labels(state).set(getattr(self._engine.capacity, state))
        with suppress(DBAPIError):
            await self._database.read(_read_ledger)
        return generate_latest()
