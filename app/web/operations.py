"""How a JSON route describes itself: `@post(path, operation=Operation(...))`.

OpenAPI, llms.txt and the API reference are all made from the routes that have one.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from litestar.handlers import HTTPRouteHandler
from msgspec import Struct

PAGED = ("limit", "cursor")


class Operation(Struct, frozen=True):
    topic: str
    name: str
    summary: str
    response: str | None = None
    """The name of a schema, like `request`. None for a route that only quotes."""
    request: str | None = None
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


def by_topic(routes: Iterable[object]) -> dict[str, list[Endpoint]]:
    topics: dict[str, list[Endpoint]] = {}
    for handler in routes:
        if isinstance(handler, HTTPRouteHandler) and (operation := handler.opt.get("operation")):
            [method], [path] = handler.http_methods - {"HEAD"}, handler.paths
            endpoint = Endpoint(method, re.sub(r":\w+}", "}", path), operation)
            topics.setdefault(operation.topic, []).append(endpoint)
    return topics
