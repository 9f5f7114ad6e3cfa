"""The service's /mcp, whose one tool is the paid call."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from litestar import get
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.executions.engine import Engine
from app.executions.mcp.call import Call
from app.executions.mcp.links import PATH, Links
from app.executions.offers import TOPIC
from app.web.bodies import Incoming
from app.web.mcp.endpoint import endpoint
from app.web.operations import Operation
from app.web.paywall import Paywall
from app.web.replies import Reply
from tollbox.contract.x402.offer import Offer

if TYPE_CHECKING:
    from app.web.mcp.transport import Transport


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


# A program wrote these bytes, so a browser must save them and never show them as a page.
_DOWNLOAD = {"content-type": "application/octet-stream", "content-disposition": "attachment"}


def routes(
    paywall: Paywall,
    engine: Engine,
    offers: dict[str, Offer],
    facts: Mapping[str, Any],
    origins: str | None,
) -> list[BaseRouteHandler]:
    links = Links(paywall)
    allowed = [each.rstrip("/") for each in (origins or "*").lower().replace(",", " ").split()]

    def load(_: Incoming) -> "Transport":
        from app.executions.mcp.listing import transport  # noqa: PLC0415

        return transport(facts["url"], facts["describe_sandbox"](), engine, links)

    @get(PATH + "/{place:path}")
    async def part(place: FromPath[str]) -> ASGIApp:
        return Reply(200, await links.read(place), _DOWNLOAD)

    open_call = functools.partial(Call, paywall, engine, offers)
    return [endpoint(load, open_call, _DESCRIBED, paywall.spool, allowed), part]
