"""Wires workspaces: many on the service, or one on loopback with no payment."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from litestar.types import ASGIApp

from app.api.edge import Edge, application
from app.api.offers import Offers
from app.api.till import Till
from app.api.workspace import bridges, commands, files, lifecycle, mcp
from app.api.workspace.doors import LocalDoor, Previews, ServiceDoor
from app.chores import every
from app.executions.engine import Engine
from app.sandbox.box import Backend
from app.sandbox.capacity import Capacity, slots
from app.sandbox.choice import Isolation
from app.sandbox.tiers import TIERS, Tier
from app.server.listener import Site
from app.settings import Settings
from app.store.database import Database
from app.store.replica import Replica
from app.web.workspace import pages
from app.workspaces import registry
from app.workspaces.bridges import Bridges
from app.workspaces.egress import Egress
from app.workspaces.estate import Estate
from app.workspaces.workspace import Machine

_PRUNE_SECONDS = 60
_LOCAL = "local"


def _estate(
    settings: Settings, backend: Backend, capacity: Capacity, database: Database, node: str
) -> Estate:
    known = registry.Registry(database, settings.workspace_days * 86400)
    egress, disks = Egress(settings.allowed_hosts), settings.data_dir / "workspaces"
    idle_seconds = settings.workspace_idle_minutes * 60
    return Estate(Machine(backend, capacity, known, egress, disks, idle_seconds), node)


async def _behind_the_door(
    stack: AsyncExitStack, settings: Settings, estate: Estate, domain: str | None, more: list[Any]
) -> tuple[ASGIApp, Estate, Bridges, Previews]:
    await stack.enter_async_context(estate)
    known, previews = Bridges(estate.registry.database), Previews(settings.url, domain)
    routes = [*commands.ROUTES, *files.ROUTES, *lifecycle.ROUTES, *bridges.routes(known, previews)]
    routes += [*pages.routes(settings), *mcp.routes()]
    return application(routes + more), estate, known, previews


async def open_for_sale(
    stack: AsyncExitStack, settings: Settings, till: Till, engine: Engine, offers: Offers
) -> tuple[list[Any], Callable[[ASGIApp], ASGIApp]]:
    """The routes that sell workspaces, and what puts the door to them in front of the service."""
    ledger = till.rail.ledger
    estate = _estate(
        settings, engine.pool.backend, engine.capacity, ledger.database, ledger.replica.node
    )
    owners = lifecycle.owner_routes(estate)
    inside = await _behind_the_door(stack, settings, estate, settings.preview_domain, owners)
    seconds = min(_PRUNE_SECONDS, settings.workspace_days * 86400)
    await stack.enter_async_context(every(seconds, estate.prune))
    return (
        lifecycle.shop_routes(till, estate, offers, settings),
        lambda service: ServiceDoor(service, ledger.replica, settings.url, *inside),
    )


@asynccontextmanager
async def open_local(settings: Settings, walls: Isolation, tier: Tier) -> AsyncIterator[Site]:
    """`tier` counts only the first time, when the workspace's disk is made."""
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(None, settings.data_dir))
        await stack.enter_async_context(Replica(database, settings.data_dir).joined())
        room = Capacity(2 * max(map(slots, TIERS.values())), 1, 1, 1)
        estate = _estate(settings, stack.enter_context(walls.open()), room, database, _LOCAL)
        if not await estate.registry.on_node(_LOCAL):
            await database.write(lambda db: registry.add(db, _LOCAL, _LOCAL, tier.name, math.inf))
        record = await estate.registry.get(_LOCAL)
        # Browsers resolve every name under "localhost" to this machine.
        inside = await _behind_the_door(stack, settings, estate, "localhost", [])
        workspace = estate.workspace(record)
        async with workspace.channel("ping"):  # So that a box that cannot start stops us now.
            pass
        yield Site(Edge(LocalDoor(record, settings.url, *inside)), workspace.stop)
