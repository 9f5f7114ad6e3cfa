"""Reads the gauges when Prometheus asks."""

import math
import time
from contextlib import suppress
from time import perf_counter

from prometheus_client import generate_latest
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from app.accounting import totals
from app.executions.engine import Engine
from app.payments.channel.collector import unclaimed
from app.store.db import Database
from app.store.tables import channels, claims, result_bytes
from app.telemetry import OWED, POOL, RESULT_BYTES, REVENUE, SLOTS, UNCLAIMED, UNCLAIMED_AGE
from tollbox.contract.money import UNITS_PER_DOLLAR

# A channel's call is in the ledger at its highest price until it has run.
_RUNNING = select(channels.c.open_claim).where(channels.c.open_claim.is_not(None))
_EARNED = totals.TOTALS["revenue"] & claims.c.id.not_in(_RUNNING)
# Adding up reads every claim. Once that is slow, it gets a hundredth of the time at most.
_QUICK_SECONDS, _SHARE_OF_TIME = 0.05, 0.01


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
        self._revenue, self._revenue_until = math.nan, 0.0

    async def render(self) -> bytes:
        POOL.clear()  # A kind that has left the pool must not keep its last count.
        for (tier, boot), count in self._engine.pool.warm.items():
            POOL.labels(tier, boot).set(count)
        for state in ("total", "free", "queued"):
            SLOTS.labels(state).set(getattr(self._engine.capacity, state))
        with suppress(DBAPIError):
            await self._database.read(_read_ledger)
            await self._database.read(self._add_up_revenue)
        REVENUE.set(self._revenue)
        return generate_latest()

    def _add_up_revenue(self, connection: Connection) -> None:
        if (started := perf_counter()) >= self._revenue_until:
            self._revenue = totals.total(connection, _EARNED)[1] / UNITS_PER_DOLLAR
            self._revenue_until = (
                started + (perf_counter() - started - _QUICK_SECONDS) / _SHARE_OF_TIME
            )
