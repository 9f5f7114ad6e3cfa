"""/openapi.json, /.well-known/x402 and /llms.txt."""

from collections.abc import Callable
from typing import Any

import msgspec
from litestar.handlers import BaseRouteHandler

from app.web.documents import document
from app.web.operations import Operation
from app.web.replies import JSON
from tollbox.contract.service import PaidResources


def resources(urls: list[str]) -> BaseRouteHandler:
    described = Operation("Service", "resources", "List what is for sale", PaidResources)
    listed = msgspec.json.encode(PaidResources(1, urls))
    return document("/.well-known/x402", listed, JSON, described)


def routes(
    openapi: dict[str, Any], for_sale: list[str], llms: Callable[[], bytes]
) -> list[BaseRouteHandler]:
    return [
        document("/openapi.json", msgspec.json.encode(openapi), JSON),
        resources(for_sale),
        document("/llms.txt", llms, "text/plain; charset=utf-8"),
    ]
