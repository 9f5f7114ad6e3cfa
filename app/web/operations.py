"""How a JSON route describes itself: `@post(path, operation=Operation(...))`.

OpenAPI, llms.txt and the API reference are all made from the routes that have one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from litestar import Router
from litestar.handlers import HTTPRouteHandler
from litestar.routes import HTTPRoute
from msgspec import Struct

from app.web.contract import Kind

PAGED = ("limit", "cursor")


class Operation(Struct, frozen=True):
    topic: str
    name: str
    summary: str
    response: Kind | None = None
    """A published message, like `request`. None for a route that only quotes."""
    request: Kind | None = None
    key: Literal["none", "optional", "required"] = "none"
    prices: tuple[int, ...] = ()
    """What it may cost through x402."""
    errors: tuple[int, ...] = ()
    """Beside the statuses that follow from its key, its price and its parameters."""
    query: tuple[str, ...] = ()
    description: str = ""
    streams: bool = False
    """Whether it also answers as server-sent events."""
    other_answers: dict[str, str] = {}
    """In place of our usual errors: statuses whose body, if any, fits `response` too."""
    credit_prices: Mapping[str, int] = {}
    """By tier, what it costs if only a key's credit can pay for it."""
    idempotent: bool = False
    """Whether it takes an Idempotency-Key although it is free."""


class Endpoint(Struct, frozen=True):
    method: str
    path: str
    operation: Operation


def quoting(topic: str, name: str, product: str) -> Operation:
    return Operation(topic, name, f"Quote {product}; never charges")


def _handlers(routes: Iterable[object]) -> Iterator[tuple[str, HTTPRouteHandler]]:
    for each in routes:
        if isinstance(each, Router):
            for route in each.routes:
                if isinstance(route, HTTPRoute):
                    yield from ((route.path, handler) for handler in route.route_handlers)
        elif isinstance(each, HTTPRouteHandler):
            yield from ((path, each) for path in each.paths)


def by_topic(routes: Iterable[object]) -> dict[str, list[Endpoint]]:
    topics: dict[str, list[Endpoint]] = {}
    for path, handler in _handlers(routes):
        if operation := handler.opt.get("operation"):
            [method] = handler.http_methods - {"HEAD"}
            endpoint = Endpoint(method, re.sub(r":\w+}", "}", path), operation)
            topics.setdefault(operation.topic, []).append(endpoint)
    return topics
