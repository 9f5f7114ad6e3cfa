"""A run as it is offered for sale: over HTTP, and as an MCP tool."""

import textwrap
from collections.abc import Iterable
from typing import Any

from app.http.bazaar import bazaar, tool_listing
from app.sandbox.languages import LANGUAGES, Languages
from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.x402.offer import Offer

TOPIC = "Run code"
TOOL = "execute"
_SCHEMAS = ("execute-request", "execute-response")


def run_description(languages: Iterable[str]) -> str:
    names = textwrap.shorten(", ".join(languages), 400)
    return f"Run code ({names}) in a fresh sandbox with no network, and get its output."


RUN_DESCRIPTION = run_description(LANGUAGES)


def run_offers(settings: Settings, languages: Languages = LANGUAGES) -> dict[str, Offer]:
    """By tier. The first is quoted to a request that names none."""
    return _by_tier(settings, "/api/execute", languages, bazaar(*_SCHEMAS, languages))


def tool_offers(settings: Settings, languages: Languages = LANGUAGES) -> dict[str, Offer]:
    return _by_tier(settings, "/mcp", languages, tool_listing(TOOL, *_SCHEMAS, languages))


def _by_tier(
    settings: Settings, path: str, languages: Languages, about: dict[str, Any]
) -> dict[str, Offer]:
    url, description = settings.url + path, run_description(languages)
    prices = settings.prices
    return {it: Offer(url, description, prices[it], about, takes_channel=True) for it in TIERS}
