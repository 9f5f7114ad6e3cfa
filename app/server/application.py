"""The service: its parts, its features and its background jobs."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from litestar.types import ASGIApp

from app.accounting.scan import Scan
from app.agents import credit_routes, key_routes, wallet_routes
from app.agents.registry import Agents
from app.compat.sandboxfusion import run_code as sandboxfusion
from app.concurrency import every
from app.executions import language_list, paid_call, signers
from app.executions.mcp import mcp_routes
from app.executions.offers import run_offers, tool_offers
from app.feature import Core, Feature
from app.health import probes
from app.health.metrics import Metrics
from app.health.monitor import PARTS, REFRESH_SECONDS, RETRY_SECONDS, Monitor
from app.packages.installer import open_installer
from app.payments.channel.collector import Collector
from app.payments.exact.reconciler import Reconciler
from app.payments.purchases import Purchases
from app.payments.unfinished import refund_uncollected, return_abandoned
from app.sandbox.choice import Isolation
from app.sandbox.program import SandboxError
from app.sandbox.tiers import SMALLEST
from app.server import wiring
from app.server.data_folder import check_only_ledger
from app.server.features import open_optional
from app.settings import LocalSettings, Settings
from app.site import discovery, site_pages
from app.site.catalog import Catalog
from app.web.addresses import source_of
from app.web.asgi import OPEN_TO_ALL, RequestMiddleware, ServedApp, application
from app.web.paywall import Paywall
from app.web.spool import Spool

_RECONCILE_SECONDS = 1
_PRUNE_SECONDS = _SCAN_SECONDS = 60
_BUDGET_SECONDS = 0.2
_STORAGE_SECONDS = _REFUND_SECONDS = 2


@asynccontextmanager
async def open_service(
    settings: Settings, isolation: Isolation, more_routes: Sequence[Any] = ()
) -> AsyncIterator[ServedApp]:
    await asyncio.to_thread(check_only_ledger, settings)
    async with AsyncExitStack() as stack:
        money = await stack.enter_async_context(wiring.payments(settings))
        billing = await wiring.billing(settings, money.database)
        engine = await stack.enter_async_context(wiring.engine(settings, isolation, billing))
        engine.installer = await stack.enter_async_context(
            open_installer(settings, engine.backend, engine.capacity, isolation.packages)
        )
        agents, purchases = Agents(money.database), Purchases(money.ledger, settings.settle_seconds)
        paywall = Paywall(
            purchases,
            money.exact,
            agents.credit_of_key,
            source_of=lambda request: source_of(request, settings),
            spool=Spool(settings.data_dir),
            channels=money.channels,
        )
        facts: dict[str, Any] = {}
        core = Core(
            settings, money.database, money.replica, agents, money.refunds, paywall, engine, facts
        )
        optional = await open_optional(stack, core)

        monitor = Monitor(core, purchases, money.exact, optional, money.ledger.results)
        await money.ledger.results.maintain()
        await monitor.check()
        if fault := monitor.faults["sandbox"]:
            raise SandboxError(fault)
        monitor.languages.hold_back()
        engine.pool.prewarm()
        await _start_jobs(stack, settings, money, monitor)

        features = with_core_features(core, monitor, optional)
        catalog = Catalog(settings, monitor.report(), features, isolation.packages, engine.versions)
        facts |= catalog.facts
        a_run = run_offers(settings, engine)[SMALLEST.name]
        site = site_pages.Site(catalog, monitor, lambda: money.channels.is_offered(a_run))
        routes = [
            *(route for feature in features for route in feature.routes),
            *discovery.routes(catalog.openapi, catalog.resources, catalog.llms),
            site_pages.router(site),
            *more_routes,
        ]
        served: ASGIApp = application(routes, cors_config=OPEN_TO_ALL)
        for feature in features:
            served = feature.middleware(served) if feature.middleware else served

        async def drain() -> None:
            purchases.close()
            engine.capacity.turn_away()
            await purchases.drain()
            for feature in features:
                if feature.drain:
                    await feature.drain()

        stack.push_async_callback(purchases.drain)
        yield ServedApp(RequestMiddleware(served), drain)


def with_core_features(core: Core, monitor: Monitor, optional: Sequence[Feature]) -> list[Feature]:
    """Every feature, in the order in which the documents list their routes."""
    settings, paywall, engine = core.settings, core.paywall, core.engine
    metrics, tools = Metrics(engine, core.database), tool_offers(settings, engine)
    agents, url = core.agents, settings.url
    runs = paid_call.router(paywall, engine, run_offers(settings, engine))
    languages = language_list.router(engine.languages)
    wallets = wallet_routes.router(paywall, has_faucet=isinstance(settings, LocalSettings))
    keys = key_routes.router(key_routes.KeysForSale(paywall, agents, url, bool(settings.metered)))
    return [
        Feature("executions", [runs, signers.router(engine, core.database), languages]),
        Feature("mcp", mcp_routes.routes(paywall, engine, tools, core.facts, settings.mcp_origins)),
        Feature("sandboxfusion", [sandboxfusion.router(paywall, agents, engine, settings.prices)]),
        Feature("agents", [keys, credit_routes.router(agents, core.refunds, url), wallets]),
        *optional,
        Feature("health", [probes.router(monitor, metrics, settings.metrics_token)]),
    ]


async def _start_jobs(
    stack: AsyncExitStack, settings: Settings, money: wiring.Payments, monitor: Monitor
) -> None:
    kept = settings.result_hours * 3600
    jobs: list[tuple[float, Callable[[], Awaitable[object]]]] = [
        # Each part by itself, so that one that hangs does not hide what becomes of the others.
        *((RETRY_SECONDS, functools.partial(monitor.check_if_due, [part])) for part in PARTS),
        (RETRY_SECONDS, monitor.languages.check_broken),
        (REFRESH_SECONDS, monitor.languages.check_added),
        (_STORAGE_SECONDS, monitor.check_resources),
        (_STORAGE_SECONDS, monitor.read_unclaimed),
        (_RECONCILE_SECONDS, Reconciler(money.exact.settlements, money.ledger).reconcile),
        (_RECONCILE_SECONDS, functools.partial(return_abandoned, money.ledger)),
        (_RECONCILE_SECONDS, Collector(money.channels, settings.claim_minutes * 60).collect),
        (min(_PRUNE_SECONDS, kept), money.ledger.results.prune),
        (min(_PRUNE_SECONDS, kept), functools.partial(refund_uncollected, money.ledger, kept)),
        (_SCAN_SECONDS, Scan(money.database, money.exact.chain, money.exact.terms.payee).advance),
        (_STORAGE_SECONDS, money.ledger.results.maintain),
        (_BUDGET_SECONDS, money.ledger.results.keep_to_budget),
        (_REFUND_SECONDS, money.refunds.send_due),
        (_REFUND_SECONDS, money.refunds.confirm_sent),
    ]
    for seconds, job in jobs:
        await stack.enter_async_context(every(seconds, job))
    await stack.enter_async_context(every(RETRY_SECONDS, monitor.languages.finish_start, first=0))
