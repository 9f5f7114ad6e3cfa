"""What is for sale, in the form that catalogs index: x402's bazaar extension."""

from typing import Any

from app.api.contract import Schema, schema
from app.payments.wire import Offer
from app.sandbox.languages import LANGUAGES
from app.sandbox.tiers import TIERS
from app.settings import Settings

TOOL = "execute"
RUN_DESCRIPTION = (
    f"Run code ({', '.join(LANGUAGES)}) in a fresh sandbox with no network, and get its output."
)


def _bare(rule: Schema) -> Schema:
    """Clients echo the 402 back in a header, so it has only the types and the choices."""
    kept: Schema = {key: rule[key] for key in ("type", "enum", "required") if key in rule}
    if "properties" in rule:
        kept["properties"] = {name: _bare(each) for name, each in rule["properties"].items()}
    return kept


def _object(required: list[str], **properties: Schema) -> Schema:
    return {"type": "object", "required": required, "properties": properties}


def _listing(
    fixed: dict[str, str], field: str, value: object, rule: Schema, response: str
) -> dict[str, Any]:
    """A call is described by the `fixed` words, and by one field whose value fits `rule`."""
    constants = {name: {"type": "string", "const": word} for name, word in fixed.items()}
    info = {
        "input": fixed | {field: value},
        "output": {"type": "json", "example": schema(response)["examples"][0]},
    }
    shape = _object(
        ["input"],
        input=_object([*fixed, field], **constants, **{field: rule}),
        output=_object(["type"], type={"type": "string"}, example=_bare(schema(response))),
    )
    return {"bazaar": {"info": info, "schema": {"$schema": schema(response)["$schema"]} | shape}}


def bazaar(request: str, response: str) -> dict[str, Any]:
    fixed, rule = {"type": "http", "method": "POST", "bodyType": "json"}, schema(request)
    return _listing(fixed, "body", rule["examples"][0], _bare(rule), response)


def _tool_listing() -> dict[str, Any]:
    fixed = {"type": "mcp", "toolName": TOOL, "transport": "streamable-http"}
    arguments = _bare(schema("execute-request"))
    return _listing(fixed, "inputSchema", arguments, {"type": "object"}, "execute-response")


class Offers:
    def __init__(self, settings: Settings) -> None:
        self._url = settings.url
        runs = bazaar("execute-request", "execute-response")
        self.run = {
            tier: Offer(f"{self._url}/api/execute", RUN_DESCRIPTION, settings.prices[tier], runs)
            for tier in TIERS
        }
        self.tool = {
            tier: Offer(f"mcp://tool/{TOOL}", RUN_DESCRIPTION, offer.price, _tool_listing())
            for tier, offer in self.run.items()
        }
        self.workspace = {
            tier: Offer(
                f"{self._url}/api/workspaces",
                f"A persistent sandbox that may run for {settings.workspace_minutes:g} minutes.",
                settings.workspace_prices[tier],
                bazaar("workspace-request", "workspace"),
            )
            for tier in TIERS
        }

    def key(self, amount: int) -> Offer:
        about = bazaar("register-request", "agent")
        return Offer(f"{self._url}/api/agents", "An API key with prepaid credit.", amount, about)

    def top_up(self, amount: int) -> Offer:
        about = bazaar("topup-request", "agent")
        return Offer(f"{self._url}/api/agents/topup", "Credit for an API key.", amount, about)
