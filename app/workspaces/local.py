"""One workspace on loopback, with no payment, for `tollbox workspace`."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from app.packages.gateway import Gateway
from app.sandbox.capacity import Capacity
from app.sandbox.choice import Isolation
from app.sandbox.tiers import LARGE, SMALLEST, Tier
from app.settings import Settings
from app.store.db import Database
from app.store.locks import StoreError
from app.store.replicas import Replica
from app.web.asgi import RequestMiddleware, ServedApp, application
from app.workspaces import workspace_registry
from app.workspaces.bridges import Bridges
from app.workspaces.host import open_workspaces
from app.workspaces.previews import Previews
from app.workspaces.routes import routing
from app.workspaces.routes.context import Hosting

_LOCAL = "local"


@asynccontextmanager
async def open_local(
    settings: Settings, isolation: Isolation, tier: Tier
) -> AsyncIterator[ServedApp]:
    """`tier` counts only the first time, when the workspace's disk is made."""
    async with AsyncExitStack() as stack:
        database = stack.enter_context(Database(None, settings.data_dir))
        replica = Replica(database, settings.data_dir)
        await stack.enter_async_context(replica.joined())
        capacity = Capacity(2 * LARGE.memory // SMALLEST.memory, 1, 1, 1)
        backend = stack.enter_context(isolation.open())
        gateway = await stack.enter_async_context(Gateway(settings.pypi_url, settings.npm_url))
        workspaces = await stack.enter_async_context(
            open_workspaces(
                settings,
                backend,
                capacity,
                database,
                _LOCAL,
                gateway if settings.packages else None,
            )
        )
        if not await workspaces.registry.on_node(_LOCAL):
            await database.write(
                lambda db: workspace_registry.add(db, _LOCAL, _LOCAL, tier.name, math.inf)
            )
        record = await workspaces.registry.get(_LOCAL)
        workspace = workspaces.workspace(record)
        if workspace.stop_reason(record) == "disk_missing":
            disk = settings.data_dir / "workspaces" / _LOCAL
            raise StoreError(f"the disk {disk} is missing: restore it, or use another --data-dir")
        async with workspace.channel("ping"):  # So that a box that cannot start stops us now.
            pass
        # Browsers resolve every name under "localhost" to this machine.
        previews = Previews(settings.url, "localhost")
        hosting = Hosting(settings, replica, workspaces, Bridges(database), previews)
        served = routing.before_local(application(routing.local(hosting, record)), hosting)
        yield ServedApp(RequestMiddleware(served), workspaces.close)
