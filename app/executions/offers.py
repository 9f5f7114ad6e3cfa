"""A run as it is offered for sale: over HTTP, and as an MCP tool."""

from app.http.bazaar import bazaar, tool_listing
from app.sandbox.languages import LANGUAGES
from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.x402.offer import Offer

TOPIC = "Run code"
TOOL = "execute"
RUN_DESCRIPTION = (
    f"Run code ({', '.join(LANGUAGES)}) in a fresh sandbox with no network, and get its output."
)
_SCHEMAS = ("execute-request", "execute-response")


def run_offers(settings: Settings) -> dict[str, Offer]:
    """By tier. The first is quoted to a request that names none."""
    url, about = f"{settings.url}/api/execute", bazaar(*_SCHEMAS)
    return {tier: Offer(url, RUN_DESCRIPTION, settings.prices[tier], about) for tier in TIERS}


def tool_offers(settings: Settings) -> dict[str, Offer]:
    url, about = f"mcp://tool/{TOOL}", tool_listing(TOOL, *_SCHEMAS)
    return {tier: Offer(url, RUN_DESCRIPTION, settings.prices[tier], about) for tier in TIERS}
