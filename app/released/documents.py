"""The released catalog, table of operations and pages, which were made from the settings alone."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

import jinja2
from litestar.handlers import BaseRouteHandler
from msgspec import Struct

import app
from app.executions.engine import Engine
from app.executions.mcp import routes as mcp
from app.feature import Core, Feature
from app.health.monitor import Monitor
from app.http import operations, pages
from app.http.paywall import Paywall
from app.released.paywall import Offers, Till
from app.sandbox.languages import LANGUAGES
from app.sandbox.tiers import TIERS
from app.server.application import with_core_features
from app.server.features import optional_features
from app.settings import Settings
from app.site import catalog, discovery, openapi
from app.site import pages as site_pages
from app.units import dollars

_APP = Path(app.__file__).parent


def _features(settings: Settings) -> list[Feature]:
    """What each feature declares. Their routes have no parts behind them, and are never served."""
    absent: Any = None
    paywall = Paywall(absent, absent, absent, behind_fly=False)
    engine: Any = SimpleNamespace(languages=LANGUAGES)
    core = Core(settings, absent, absent, absent, paywall, engine, {})
    present, optional = optional_features(), []
    if settings.feed and "feed" in present:
        optional.append(present["feed"].declare(core, absent, absent, absent))
    if settings.workspaces and "workspaces" in present:
        optional.append(present["workspaces"].declare(core, absent))
    return with_core_features(core, absent, optional)


def _endpoints(settings: Settings) -> dict[str, list[operations.Endpoint]]:
    routes = [route for feature in _features(settings) for route in feature.routes]
    return operations.by_topic([*routes, discovery.resources([])])


class Operation(Struct, frozen=True):
    name: str
    route: str
    """The method and the path."""
    summary: str
    response: str | None
    request: str | None = None
    key: Literal["none", "optional", "required"] = "none"
    prices: tuple[int, ...] = ()
    refusals: tuple[int, ...] = ()
    query: tuple[str, ...] = ()
    description: str = ""


def by_topic(settings: Settings) -> dict[str, list[Operation]]:
    def released(endpoint: operations.Endpoint) -> Operation:
        it, route = endpoint.operation, f"{endpoint.method} {endpoint.path}"
        more = (it.request, it.key, it.prices, it.errors, it.query, it.description)
        return Operation(it.name, route, it.summary, it.response, *more)

    return {topic: list(map(released, some)) for topic, some in _endpoints(settings).items()}


def openapi_document(settings: Settings, guidance: str) -> dict[str, Any]:
    return openapi.document(settings.url, _endpoints(settings), guidance)


class Catalog(catalog.Catalog):
    def __init__(self, settings: Settings, health: dict[str, Any]) -> None:
        super().__init__(settings, health, _features(settings))
        self.facts |= {
            "has_feed": settings.feed,
            "has_workspaces": settings.workspaces,
            "workspace_prices": {tier: dollars(settings.workspace_prices[tier]) for tier in TIERS},
            "workspace_minutes": f"{settings.workspace_minutes:g}",
        }


def templates(folder: Path) -> jinja2.Environment:
    return pages.templates(folder)


class Pages(pages.Pages):
    """Renders the site's templates and the feed's, which were in one folder."""

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(_APP / "site/templates", catalog.facts)
        folders = [_APP / each / "templates" for each in ("site", "feed", "http")]
        self._templates.loader = jinja2.FileSystemLoader(folders)


def discovery_routes(catalog: Catalog) -> list[BaseRouteHandler]:
    return discovery.routes(catalog.openapi, catalog.resources, catalog.llms)


def mcp_routes(
    till: Till, engine: Engine, offers: Offers, catalog: Catalog
) -> list[BaseRouteHandler]:
    return mcp.routes(till.paywall, engine, offers.tool, catalog.facts)


def page_routes(pages: Pages, catalog: Catalog, monitor: Monitor) -> list[BaseRouteHandler]:
    """With every static file, the feed's too. The site now makes its own Pages from `catalog`."""
    return [*site_pages.routes(catalog, monitor), *_feed_static()]


def _feed_static() -> list[BaseRouteHandler]:
    return pages.static(_APP.glob("feed/static/*"))


def front(
    settings: Settings,
    till: Till,
    engine: Engine,
    offers: Offers,
    monitor: Monitor,
    feed: tuple[Any, Any] | None,
) -> list[Any]:
    """The routes of the pages, the discovery documents and /mcp. `feed` is (Posts, Runs)."""
    catalog = Catalog(settings, monitor.report())
    pages = Pages(catalog)
    return [
        *discovery_routes(catalog),
        *mcp_routes(till, engine, offers, catalog),
        *page_routes(pages, catalog, monitor),
        *(import_module("app.feed.routes.pages").routes(pages, till.agents, *feed) if feed else ()),
    ]
