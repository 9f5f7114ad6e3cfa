"""Wires what people and catalogs see: pages, discovery documents and the MCP tool."""

from typing import Any

from app.api.discovery import routes as discovery
from app.api.discovery.catalog import Catalog
from app.api.mcp import routes as mcp
from app.api.offers import Offers
from app.api.till import Till
from app.executions.engine import Engine
from app.executions.records import Runs
from app.feed.posts import Posts
from app.health.monitor import Monitor
from app.settings import Settings
from app.web import pages, social


def front(
    settings: Settings,
    till: Till,
    engine: Engine,
    offers: Offers,
    monitor: Monitor,
    feed: tuple[Posts, Runs] | None,
) -> list[Any]:
    catalog = Catalog(settings, monitor.report())
    site = pages.Pages(catalog)
    return [
        *discovery.routes(catalog),
        *mcp.routes(till, engine, offers, catalog),
        *pages.routes(site, catalog, monitor),
        *(social.routes(site, till.agents, *feed) if feed else ()),
    ]
