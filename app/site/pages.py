"""The landing page and the API reference."""

import functools
from collections.abc import Callable
from pathlib import Path

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.health.monitor import Monitor
from app.site import reference
from app.site.catalog import Catalog
from app.web.bodies import Incoming
from app.web.pages import SHARED_STATIC, Pages, page, static
from app.web.replies import Reply

_HERE = Path(__file__).parent


def routes(
    catalog: Catalog, monitor: Monitor, takes_channels: Callable[[], bool]
) -> list[BaseRouteHandler]:
    """`takes_channels` is asked at each visit, since a facilitator may start or stop to."""
    pages = Pages(_HERE / "templates", catalog.facts)

    @functools.cache
    def docs_page() -> Reply:
        return pages.show("docs", **reference.outline(catalog.openapi))

    @page("/")
    async def landing(request: Incoming) -> ASGIApp:
        has_faucet = bool(request.app.get_handler_index_by_name("faucet"))
        return pages.show(
            "landing", health=monitor.report(), has_faucet=has_faucet, channels=takes_channels()
        )

    @page("/docs")
    async def docs() -> ASGIApp:
        return docs_page()

    return [landing, docs, *static([*SHARED_STATIC.iterdir(), *(_HERE / "static").iterdir()])]
