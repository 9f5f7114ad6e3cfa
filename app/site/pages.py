"""The landing page and the API reference."""

import functools
from pathlib import Path

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.health.monitor import Monitor
from app.http.pages import SHARED_STATIC, Pages, page, static
from app.http.replies import Reply
from app.site import reference
from app.site.catalog import Catalog

_HERE = Path(__file__).parent


def routes(catalog: Catalog, monitor: Monitor) -> list[BaseRouteHandler]:
    pages = Pages(_HERE / "templates", catalog.facts)

    @functools.cache
    def docs_page() -> Reply:
        return pages.show("docs", **reference.outline(catalog.openapi))

    @page("/")
    async def landing() -> ASGIApp:
        return pages.show("landing", health=monitor.report())

    @page("/docs")
    async def docs() -> ASGIApp:
        return docs_page()

    return [landing, docs, *static([*SHARED_STATIC.iterdir(), *(_HERE / "static").iterdir()])]
