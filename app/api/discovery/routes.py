"""/openapi.json, /.well-known/x402 and /llms.txt."""

import msgspec
from litestar.handlers import BaseRouteHandler

from app.api.discovery.catalog import Catalog
from app.api.documents import document
from app.api.replies import JSON


def routes(catalog: Catalog) -> list[BaseRouteHandler]:
    listed = {"version": 1, "resources": catalog.resources}
    return [
        document("/openapi.json", msgspec.json.encode(catalog.openapi), JSON),
        document("/.well-known/x402", msgspec.json.encode(listed), JSON),
        document("/llms.txt", catalog.llms.encode(), "text/plain; charset=utf-8"),
    ]
