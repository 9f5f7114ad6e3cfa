"""The service's /mcp, whose one tool is the paid call."""

import functools
from typing import TYPE_CHECKING

from litestar.handlers import BaseRouteHandler

from app.api.discovery.catalog import Catalog
from app.api.mcp.call import Call
from app.api.mcp.endpoint import endpoint
from app.api.offers import Offers
from app.api.till import Till
from app.executions.engine import Engine

if TYPE_CHECKING:
    from app.api.mcp.transport import Transport


def routes(till: Till, engine: Engine, offers: Offers, catalog: Catalog) -> list[BaseRouteHandler]:
    def load() -> "Transport":
        from app.api.mcp.listing import transport  # noqa: PLC0415

        return transport(catalog.facts["url"], catalog.sandbox)

    return [endpoint(load, functools.partial(Call, till, engine, offers))]
