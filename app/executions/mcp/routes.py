"""The service's /mcp, whose one tool is the paid call."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from litestar.handlers import BaseRouteHandler

from app.executions.engine import Engine
from app.executions.mcp.call import Call
from app.executions.offers import TOPIC
from app.http.mcp.endpoint import endpoint
from app.http.operations import Operation
from app.http.paywall import Paywall
from app.x402.offer import Offer

if TYPE_CHECKING:
    from app.http.mcp.transport import Transport


_DESCRIBED = Operation(
    TOPIC,
    "mcp",
    "The same call as the MCP tool `execute`",
    "mcp-message",
    "mcp-message",
    "optional",
    description="Stateless streamable HTTP. Pay through x402's MCP transport, or send a key. "
    "Figures come back as images.",
    other_answers={
        "202": "A notification was taken.",
        "default": "The transport refused the message.",
    },
)


def routes(
    paywall: Paywall, engine: Engine, offers: dict[str, Offer], facts: Mapping[str, Any]
) -> list[BaseRouteHandler]:
    def load() -> "Transport":
        from app.executions.mcp.listing import transport  # noqa: PLC0415

        return transport(facts["url"], facts["sandbox"])

    return [
        endpoint(load, functools.partial(Call, paywall, engine, offers), _DESCRIBED, paywall.spool)
    ]
