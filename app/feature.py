"""What a feature is given, and what it declares. Nothing else knows what is in one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from litestar.types import ASGIApp
from msgspec import Struct

from app.accounting.refunds import Refunds
from app.agents.registry import Agents
from app.executions.engine import Engine
from app.settings import Settings
from app.store.db import Database
from app.store.replicas import Replica
from app.web.paywall import Paywall


class Core(Struct, frozen=True):
    """The parts that every service has."""

    settings: Settings
    database: Database
    replica: Replica
    agents: Agents
    refunds: Refunds
    paywall: Paywall
    engine: Engine
    facts: Mapping[str, Any]
    """For pages: what the site says of the service. Empty until every feature is open."""


class TierPrice(Struct, frozen=True):
    """A row in the landing page's card for each tier."""

    product: str
    operation: str
    """The name of the operation that sells it."""
    by_tier: dict[str, str]


class Feature(Struct, frozen=True):
    """Its routes, and what health and the site say of it."""

    name: str
    routes: Sequence[Any]
    """Routers or handlers. Those with an Operation are in OpenAPI, llms.txt and /docs."""
    links: dict[str, str] = {}
    """Paths by label, for the top of every public page."""
    buttons: dict[str, str] = {}
    """The same, for the landing page."""
    tier_prices: Sequence[TierPrice] = ()
    notes: dict[str, str] = {}
    """By topic, a line more for llms.txt."""
    check: Callable[[], Awaitable[str | None]] | None = None
    """For health: why what it sells cannot be served now, or None."""
    sold_out: Callable[[], Awaitable[str | None]] | None = None
    """For health too: what it has no more of, or None. The service is still healthy."""
    middleware: Callable[[ASGIApp], ASGIApp] | None = None
    """Goes in front of the whole service."""
    drain: Callable[[], Awaitable[None]] | None = None
    """Ends its open requests when the server stops, while they can still be answered."""
