"""A run as it is offered for sale: over HTTP, and as an MCP tool."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from app.executions.engine import Engine
from app.packages import installer
from app.sandbox.program import COMPILE_SECONDS, WAITING_SECONDS
from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.web.contract.bazaar import bazaar, tool_listing
from app.web.contract.offered_tiers import narrowed
from tollbox.contract.runs import ExecuteRequest, ExecuteResult
from tollbox.contract.x402.offer import Offer

TOPIC = "Run code"
TOOL = "execute"
_MESSAGES = (ExecuteRequest, ExecuteResult)
# For the checks of a payment, a sandbox's start, and sending a large result.
_MARGIN_SECONDS = 30


def run_description(languages: Iterable[str]) -> str:
    names = textwrap.shorten(", ".join(languages), 400)
    return f"Run code ({names}) in a fresh sandbox with no network, and get its output."


def run_offers(settings: Settings, engine: Engine) -> dict[str, Offer]:
    """By tier. The first is quoted to a request that names none."""
    return _by_tier(settings, "/api/execute", engine, bazaar(*_MESSAGES, engine.languages))


def tool_offers(settings: Settings, engine: Engine) -> dict[str, Offer]:
    return _by_tier(settings, "/mcp", engine, tool_listing(TOOL, *_MESSAGES, engine.languages))


def _by_tier(
    settings: Settings, path: str, engine: Engine, about: dict[str, Any]
) -> dict[str, Offer]:
    url, description = settings.url + path, run_description(engine.languages)
    prices, tiers = settings.prices, engine.capacity.tiers
    about = narrowed(about, tiers)
    return {
        it: Offer(
            url, description, prices[it], about, takes_channel=True, seconds=_longest(settings, it)
        )
        for it in tiers
    }


def _longest(settings: Settings, tier: str) -> int:
    """A client that gives up sooner has paid for nothing."""
    waiting = settings.queue_seconds + settings.settle_seconds + _MARGIN_SECONDS
    waiting += WAITING_SECONDS + (installer.MOST_SECONDS if settings.packages else 0)
    return math.ceil(waiting + COMPILE_SECONDS + TIERS[tier].seconds)
