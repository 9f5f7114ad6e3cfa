"""Reads the gauges when Prometheus asks."""

from contextlib import suppress

from prometheus_client import generate_latest
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from app.accounting import totals
from app.executions.engine import Engine
from app.store.db import Database
from app.telemetry import OWED, POOL, SLOTS


def _count_owed(connection: Connection) -> None:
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
            await self._database.read(_count_owed)
        return generate_latest()
