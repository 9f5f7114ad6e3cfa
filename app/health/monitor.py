"""Repeats the checks, and keeps their findings for probes, which never wait for one."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from app import VERSION
from app.feature import Core, Feature
from app.health import checks
from app.payments.exact.payment import ExactScheme
from app.payments.purchases import Purchases
from app.sandbox.program import SandboxError
from app.sandbox.tiers import TIERS
from app.units import MIB, dollars, iso

REFRESH_SECONDS = 60
RETRY_SECONDS = 5
_REPORT_SECONDS = 0.25


class Monitor:
    def __init__(
        self, core: Core, purchases: Purchases, exact: ExactScheme, features: Sequence[Feature]
    ) -> None:
        self._engine, self._database, self._prices = (
            core.engine,
            core.database,
            core.settings.prices,
        )
        self._purchases, self._exact, self._features = purchases, exact, features
        self.versions: dict[str, str] = {}
        self.faults: dict[str, str | None] = {}
        self._feature_faults: dict[str, str | None] = {}
        self._checked_at = self._reported_at = 0.0
        self._report = (False, b"")

    async def check(self) -> None:
        database = checks.database_fault(self._database)
        found = await asyncio.gather(self._sandbox_fault(), database, self._exact.check())
        self.faults = dict(zip(("sandbox", "database", "settlement"), found, strict=True))
        self._feature_faults = {
            each.name: await each.check() if each.check else None for each in self._features
        }
        self._checked_at, self._reported_at = time.time(), 0.0

    async def check_if_due(self) -> None:
        """Sooner while something is wrong, so that a recovery shows."""
        age = time.time() - self._checked_at
        is_unwell = any((self.faults | self._feature_faults).values())
        if is_unwell or age > REFRESH_SECONDS - RETRY_SECONDS:
            await self.check()

    def unready(self) -> str | None:
        """Why this server should get no requests, or None."""
        # Settlement is left out: a server that cannot settle can still hand over what it owes.
        if not self._purchases.is_open:
            return "the server is stopping"
        return self.faults["sandbox"] or self.faults["database"]

    def encoded(self) -> tuple[bool, bytes]:
        """Whether a paid call would work, and the report as JSON."""
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            report = self.report()
            self._report = (report["status"] == "ok", msgspec.json.encode(report))
            self._reported_at = time.monotonic()
        return self._report

    def report(self) -> dict[str, Any]:
        capacity = self._engine.capacity
        reason = self.unready() or self._exact.fault() or self.faults["settlement"]
        reason = reason or next(filter(None, self._feature_faults.values()), None)
        return {
            "status": "unavailable" if reason else "ok",
            **({"reason": reason} if reason else {}),
            "version": VERSION,
            "checkedAt": iso(self._checked_at),
            "checks": {part: fault or "ok" for part, fault in self.faults.items()},
            "features": {name: fault or "ok" for name, fault in self._feature_faults.items()},
            "backend": self._engine.backend.name,
            "network": self._exact.terms.network.name,
            "languages": self.versions,
            "tiers": {name: self._tier(name) for name in TIERS},
            "capacity": {"slots": capacity.total, "free": capacity.free, "queued": capacity.queued},
            "recent": self._recent(),
        }

    def _tier(self, name: str) -> dict[str, Any]:
        tier = TIERS[name]
        return {
            "price": dollars(self._prices[name]),
            "memoryMiB": tier.memory // MIB,
            "cpu": tier.cpu,
            "timeoutSecs": tier.seconds,
            "processes": tier.processes,
            "diskMiB": tier.disk // MIB,
            "outputMiB": tier.output // MIB,
            "atOncePerPayer": self._engine.capacity.at_once(tier),
        }

    def _recent(self) -> dict[str, Any]:
        """A success is a run that we carried out, whatever the program made of it."""
        calls = len(self._engine.recent)
        times = sorted(each for each in self._engine.recent if each is not None)
        return {
            "calls": calls,
            "successRate": round(len(times) / calls, 4) if calls else None,
            "medianMs": round(statistics.median(times), 2) if times else None,
            "p95Ms": times[int(len(times) * 0.95)] if times else None,
        }

    async def _sandbox_fault(self) -> str | None:
        try:
            self.versions = await checks.versions(self._engine.pool)
        except SandboxError as error:
            return str(error)
        return None
