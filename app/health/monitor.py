"""Repeats the checks, and keeps their findings for probes, which never wait for one."""

import asyncio
import statistics
import time
from collections.abc import Iterable, Sequence

import msgspec
import structlog
from msgspec.structs import astuple

from app import VERSION
from app.feature import Core, Feature
from app.health import checks
from app.health.language_checks import LanguageChecks
from app.payments.channel.collector import unclaimed
from app.payments.exact.exact_payment import ExactScheme
from app.payments.outage import NO_SETTLEMENT
from app.payments.purchases import Purchases
from app.sandbox.readiness import UNCHECKED
from app.sandbox.tiers import Tier
from app.store.results import Results
from app.units import MIB, iso
from tollbox.contract.money import dollars
from tollbox.contract.service import (
    Health,
    HealthChecks,
    MeteredRates,
    RecentCalls,
    Slots,
    TierLimits,
    Unclaimed,
)

log = structlog.get_logger()

REFRESH_SECONDS = 60
RETRY_SECONDS = 5
_REPORT_SECONDS = 0.25
# Each part that is checked by using it, and how often, as a share of REFRESH_SECONDS.
PARTS = {"sandbox": 1, "database": 0.1, "settlement": 0.25}


_LATER = "Nothing is charged meanwhile; try again in a few minutes."
# A buyer reads these. The causes are in the log, and `tollbox doctor` finds them.
_FOR_BUYERS = {
    "storage": f"The server's storage is full, so it sells nothing new. {_LATER}",
    "descriptors": f"The server has too many connections, so calls may be refused. {_LATER}",
    "sandbox": f"Programs cannot be run just now. {_LATER}",
    "database": f"The server cannot record purchases just now. {_LATER}",
    "settlement": NO_SETTLEMENT,
}
_STARTING = "The server has just started. A call waits until this language is ready."


def _unsold(name: str) -> str:
    return _FOR_BUYERS.get(name) or f"Not for sale just now: {name}. All else works."


def _findings(faults: dict[str, str | None]) -> dict[str, str]:
    return {name: _unsold(name) if fault else "ok" for name, fault in faults.items()}


class Monitor:
    def __init__(
        self,
        core: Core,
        purchases: Purchases,
        exact: ExactScheme,
        features: Sequence[Feature],
        results: Results,
    ) -> None:
        self._engine, self._database, self._prices = (
            core.engine,
            core.database,
            core.settings.prices,
        )
        self._purchases, self._exact, self._features = purchases, exact, features
        self._results = results
        self.languages = LanguageChecks(core.engine)
        self._unclaimed: tuple[int, float | None] = (0, None)
        self.faults: dict[str, str | None] = dict.fromkeys(PARTS)
        self._found_at = dict.fromkeys(PARTS, 0.0)
        self._feature_faults: dict[str, str | None] = {}
        self._sold_out: dict[str, str | None] = {}
        self._resources: dict[str, str | None] = {}
        self._reported_at = 0.0
        self._report = (False, b"")

    async def check(self) -> None:
        await asyncio.gather(*map(self._check, PARTS), self.check_resources())

    async def check_if_due(self, parts: Iterable[str] = PARTS) -> None:
        """Sooner while something is wrong, so that a recovery shows."""
        for part in parts:
            age = time.time() - self._found_at[part]
            if self._is_in_doubt(part) or age > REFRESH_SECONDS * PARTS[part] - RETRY_SECONDS:
                await self._check(part)

    async def check_resources(self) -> None:
        """The checks that cost next to nothing, and can be repeated often."""
        known, self._resources = (
            self._resources,
            {
                "storage": await asyncio.to_thread(self._results.fault),
                "descriptors": await asyncio.to_thread(checks.descriptors_fault),
            },
        )
        self._sold_out = {it.name: await it.sold_out() for it in self._features if it.sold_out}
        for name, fault in self._resources.items():
            if fault and not known.get(name):
                log.warning("unhealthy", part=name, reason=fault)
        self._reported_at = 0.0

    async def read_unclaimed(self) -> None:
        self._unclaimed = await self._database.read(unclaimed)

    def unready(self) -> str | None:
        """Why this server should get no requests, or None."""
        # One that cannot settle or store can still hand over what it owes.
        if not self._purchases.is_open:
            return f"The server is stopping. {_LATER}"
        return next((_unsold(it) for it in ("sandbox", "database") if self.faults[it]), None)

    def encoded(self) -> tuple[bool, bytes]:
        """Whether a paid call would work, and the report as JSON."""
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            report = self.report()
            self._report = (report.status == "ok", msgspec.json.encode(report))
            self._reported_at = time.monotonic()
        return self._report

    def report(self) -> Health:
        capacity, (amount, since) = self._engine.capacity, self._unclaimed
        faults = self.faults | {"settlement": self._exact.fault() or self.faults["settlement"]}
        # A resource that has run out is the cause of whatever else fails.
        parts = self._resources | faults | self._feature_faults
        failing = [name for name, fault in parts.items() if fault] + self.languages.broken()
        reason = _unsold(failing[0]) if failing and self._purchases.is_open else self.unready()
        rates = self._engine.billing.rates
        return Health(
            status="unavailable" if reason else "ok",
            reason=reason,
            version=VERSION,
            checked_at=iso(self._found_at["sandbox"]),
            checks=HealthChecks(**_findings(faults)),
            resources=_findings(self._resources),
            features={
                name: _unsold(name) if fault else self._sold_out.get(name) or "ok"
                for name, fault in self._feature_faults.items()
            },
            backend=self._engine.backend.name,
            network=self._exact.terms.network.name,
            languages=self._engine.versions,
            unavailable_languages={
                name: _STARTING if fault == UNCHECKED else _unsold(name)
                for name, fault in self._engine.readiness.faults.items()
            },
            tiers={name: self._tier(tier) for name, tier in capacity.tiers.items()},
            metered=MeteredRates(*astuple(rates)) if rates else None,
            channels=Unclaimed(dollars(amount), iso(since) if since else None),
            capacity=Slots(capacity.total, capacity.free, capacity.queued),
            recent=self._recent(),
        )

    def _tier(self, tier: Tier) -> TierLimits:
        return TierLimits(
            price=dollars(self._prices[tier.name]),
            memory_mib=tier.memory // MIB,
            cpu=tier.cpu,
            timeout_secs=tier.seconds,
            processes=tier.processes,
            disk_mib=tier.disk // MIB,
            output_mib=tier.output // MIB,
            at_once_per_payer=self._engine.capacity.at_once(tier),
        )

    def _recent(self) -> RecentCalls:
        """A success is a run that we carried out, whatever the program made of it."""
        calls = len(self._engine.recent)
        times = sorted(each for each in self._engine.recent if each is not None)
        return RecentCalls(
            calls=calls,
            success_rate=round(len(times) / calls, 4) if calls else None,
            median_ms=round(statistics.median(times), 2) if times else None,
            p95_ms=times[int(len(times) * 0.95)] if times else None,
        )

    def _is_in_doubt(self, part: str) -> bool:
        """Whether its last check failed, or a call has failed on it since."""
        if part == "sandbox" and self._engine.failed_at > self._found_at[part]:
            return True
        others = {"sandbox": self._feature_faults.values(), "settlement": [self._exact.fault()]}
        return any((self.faults[part], *others.get(part, ())))

    async def _check(self, part: str) -> None:
        match part:
            case "sandbox":
                fault = await self.languages.usual_fault()
                self._feature_faults = {
                    each.name: await each.check() if each.check else None for each in self._features
                }
            case "database":
                fault = await checks.database_fault(self._database)
            case _:
                fault = await self._exact.check()
        if fault and fault != self.faults[part]:
            log.warning("unhealthy", part=part, reason=fault)
        self.faults[part], self._found_at[part], self._reported_at = fault, time.time(), 0.0
