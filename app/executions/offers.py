"""A run as it is offered for sale: over HTTP, and as an MCP tool."""

import textwrap
from collections.abc import Iterable
from typing import Any

from app.executions.engine import Engine
from app.http.bazaar import bazaar, tool_listing
from app.http.tiers import narrowed
from app.settings import Settings
from app.x402.offer import Offer

TOPIC = "Run code"
TOOL = "execute"
_SCHEMAS = ("execute-request", "execute-response")


def run_description(languages: Iterable[str]) -> str:
    names = textwrap.shorten(", ".join(languages), 400)
    return f"Run code ({names}) in a fresh sandbox with no network, and get its output."


def run_offers(settings: Settings, engine: Engine) -> dict[str, Offer]:
    """By tier. The first is quoted to a request that names none."""
    return _by_tier(settings, "/api/execute", engine, bazaar(*_SCHEMAS, engine.languages))


def tool_offers(settings: Settings, engine: Engine) -> dict[str, Offer]:
    return _by_tier(settings, "/mcp", engine, tool_listing(TOOL, *_SCHEMAS, engine.languages))


def _by_tier(
    settings: Settings, path: str, engine: Engine, about: dict[str, Any]
) -> dict[str, Offer]:
    url, description = settings.url + path, run_description(engine.languages)
    prices, tiers = settings.prices, engine.capacity.tiers
    about = narrowed(about, tiers)
    return {it: Offer(url, description, prices[it], about, takes_channel=True) for it in tiers}
