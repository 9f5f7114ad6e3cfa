"""The service: its parts, their chores and their routes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from app.agents.registry import Agents
from app.api import agents, execute, health, posts, runs, watchers
from app.api.edge import OPEN_TO_ALL, Edge, application
from app.api.offers import Offers
from app.api.till import Till
from app.chores import every
from app.executions.engine import Engine
from app.executions.events import Hub
from app.executions.records import Runs
from app.executions.relay import Relay
from app.feed.posts import Posts
from app.health.metrics import Metrics
from app.health.monitor import RETRY_SECONDS, Monitor
from app.payments.gate import Gate
from app.payments.reconciler import Reconciler
from app.sandbox.choice import Isolation
from app.sandbox.program import SandboxError
from app.server import parts, workspaces
from app.server.front import front
from app.server.listener import Site
from app.settings import Settings

_RECONCILE_SECONDS = 1
_PRUNE_SECONDS = 60


@asynccontextmanager
async def open_service(
    settings: Settings, walls: Isolation, more_routes: Sequence[Any] = ()
) -> AsyncIterator[Site]:
    async with AsyncExitStack() as stack:
        rail = await stack.enter_async_context(parts.rail(settings))
        engine = await stack.enter_async_context(parts.engine(settings, walls))
        ledger = rail.ledger
        gate = Gate(ledger, settings.settle_seconds)
        till = Till(gate, rail, Agents(ledger.database), behind_fly=settings.behind_fly)
        monitor = Monitor(engine, gate, rail, settings.prices)
        await monitor.check()
        if fault := monitor.faults["sandbox"]:
            raise SandboxError(fault)
        engine.pool.prewarm()
        for seconds, chore in (
            (RETRY_SECONDS, monitor.check_if_due),
            (_RECONCILE_SECONDS, Reconciler(rail).reconcile),
            (min(_PRUNE_SECONDS, settings.result_hours * 3600), ledger.prune),
        ):
            await stack.enter_async_context(every(seconds, chore))

        offers = Offers(settings)
        routes = [
            *execute.routes(till, engine, offers),
            *agents.routes(till, offers),
            *health.routes(monitor, Metrics(engine, ledger.database), settings.metrics_token),
            *more_routes,
        ]
        feed = await _open_feed(stack, settings, till, engine, routes) if settings.feed else None
        routes += front(settings, till, engine, offers, monitor, feed)
        if settings.workspaces:
            selling, door = await workspaces.open_for_sale(stack, settings, till, engine, offers)
            site = door(application(routes + selling, cors_config=OPEN_TO_ALL))
        else:
            site = application(routes, cors_config=OPEN_TO_ALL)
        stack.push_async_callback(gate.drain)
        yield Site(Edge(site), _drainer(gate, engine))


async def _open_feed(
    stack: AsyncExitStack, settings: Settings, till: Till, engine: Engine, routes: list[Any]
) -> tuple[Posts, Runs]:
    ledger, hub = till.rail.ledger, Hub()
    kept_runs = Runs(ledger.database, settings.run_days * 86400)
    feed = Posts(ledger.database, hub, kept_runs)
    await stack.enter_async_context(every(_PRUNE_SECONDS, kept_runs.prune))
    if settings.database_url:
        relay = Relay(hub, settings.database_url, ledger.replica.id)
        await stack.enter_async_context(relay.running())
    routes += [
        *runs.routes(till, engine, kept_runs, hub, settings.prices),
        *posts.routes(till, feed),
        *watchers.routes(hub, till.agents),
    ]
    return feed, kept_runs


def _drainer(gate: Gate, engine: Engine) -> Callable[[], Awaitable[None]]:
    async def drain() -> None:
        gate.is_open = False
        engine.capacity.turn_away()
        await gate.drain()

    return drain
