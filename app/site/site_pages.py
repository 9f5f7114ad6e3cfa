"""The landing page and the API reference."""

import functools
from collections.abc import Callable
from pathlib import Path

from litestar import Router
from litestar.types import ASGIApp

from app.health.monitor import Monitor
from app.site import reference
from app.site.catalog import Catalog
from app.web.bodies import Incoming
from app.web.frame.rendering import SHARED_STATIC, Pages, page, static
from app.web.injection import Given, provide
from app.web.replies import Reply

_HERE = Path(__file__).parent


class Site:
    def __init__(
        self, catalog: Catalog, monitor: Monitor, takes_channels: Callable[[], bool]
    ) -> None:
        """`takes_channels` is asked at each visit, since a facilitator may start or stop to."""
        self._catalog, self._monitor, self._takes_channels = catalog, monitor, takes_channels
        self._pages = Pages(_HERE / "templates", catalog.facts)

    def landing(self, *, has_faucet: bool) -> Reply:
        health, channels = self._monitor.report(), self._takes_channels()
        return self._pages.show("landing", health=health, has_faucet=has_faucet, channels=channels)

    @functools.cached_property
    def docs(self) -> Reply:
        return self._pages.show("docs", **reference.outline(self._catalog.openapi))


@page("/")
async def landing(request: Incoming, site: Given[Site]) -> ASGIApp:
    return site.landing(has_faucet=bool(request.app.get_handler_index_by_name("faucet")))


@page("/docs")
async def docs(site: Given[Site]) -> ASGIApp:
    return site.docs


def router(site: Site) -> Router:
    files = static([*SHARED_STATIC.iterdir(), *(_HERE / "static").iterdir()])
    return Router("/", route_handlers=[landing, docs, *files], dependencies=provide(site=site))
