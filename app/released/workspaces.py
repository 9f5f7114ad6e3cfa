"""The released wiring of workspaces. Delete this file if you delete `app/workspaces`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import unquote

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.errors import ApiError
from app.executions.engine import Engine
from app.feature import Core
from app.released.paywall import Offers, Till
from app.settings import Settings
from app.store.replicas import Replica
from app.workspaces.bridges import OWN_ROUTES, Bridges
from app.workspaces.feature import open_feature
from app.workspaces.host import Workspaces
from app.workspaces.previews import Previews
from app.workspaces.registry import Record
from app.workspaces.routes import bridged, buying, routing


def shop_routes(
    till: Till, estate: Workspaces, offers: Offers, settings: Settings
) -> list[BaseRouteHandler]:
    """The offers are now made from `settings`."""
    return buying.routes(till.paywall, estate, settings)


async def open_for_sale(
    stack: AsyncExitStack, settings: Settings, till: Till, engine: Engine, offers: Offers
) -> tuple[list[Any], Callable[[ASGIApp], ASGIApp]]:
    """The routes that sell workspaces, and the middleware that serves them."""
    ledger, settings = till.rail.ledger, replace(settings, workspaces=True)
    core = Core(settings, ledger.database, ledger.replica, till.agents, till.paywall, engine, {})
    feature = await open_feature(stack, core)
    assert feature is not None
    assert feature.middleware is not None
    return list(feature.routes), feature.middleware


class Door(ABC):
    """Routing for workspaces whose own routes are an ASGI application, and not handlers."""

    def __init__(
        self, routes: ASGIApp, estate: Workspaces, bridges: Bridges, previews: Previews
    ) -> None:
        self._routes, self._estate = routes, estate
        self._bridges, self._previews = bridges, previews

    @abstractmethod
    async def _choose(self, scope: Any) -> Any:
        """The ASGI application that answers. Raises ApiError."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            chosen = await self._choose(scope)
        except ApiError as error:
            await routing._forbid(error, scope, receive, send)
        else:
            await chosen(scope, receive, send)

    def _routing(self, replica: Any, url: str) -> routing.Routing:
        return routing.Routing(self._estate, self._bridges, self._previews, replica, url)

    def _handlers(self) -> list[BaseRouteHandler]:
        """Pass each of a workspace's own paths to the application, without the prefix."""

        async def serve(scope: Any, receive: Any, send: Any) -> None:
            raw = scope["raw_path"][len(scope["workspace"].base) :] or b"/"
            scope["path"], scope["raw_path"] = unquote(raw.decode("latin-1")), raw
            await self._routes(scope, receive, send)

        async def choose(_connection: object) -> ASGIApp:
            return serve

        below = [f"/{name}/{{path:path}}" for name in OWN_ROUTES if name]
        return bridged._any_request([*(f"/{name}" for name in OWN_ROUTES), *below], choose)


class LocalDoor(Door):
    def __init__(self, record: Record, url: str, *parts: Any) -> None:
        super().__init__(*parts)
        # Its workspace is on this machine, so no other replica is ever looked for.
        here = replace(record, node=self._estate.node)
        self._served = self._routing(None, url).local(here, self._handlers())

    async def _choose(self, scope: Any) -> Any:
        return self._routes if scope["type"] == "lifespan" else self._served


class ServiceDoor(Door):
    def __init__(self, service: ASGIApp, replica: Replica, url: str, *parts: Any) -> None:
        super().__init__(*parts)
        self._served = self._routing(replica, url).in_front_of(service, self._handlers())

    async def _choose(self, scope: Any) -> Any:
        return self._served
