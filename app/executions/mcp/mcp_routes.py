"""The service's /mcp, whose one tool is the paid call, and the links in its results."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from litestar import Router, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec import UNSET, Struct, UnsetType

from app.executions.engine import Engine
from app.executions.mcp.call import PaidCall
from app.executions.mcp.links import PATH, Links
from app.executions.offers import TOOL, TOPIC
from app.web.bodies import Incoming
from app.web.injection import Given, provide
from app.web.mcp.endpoint import McpEndpoint
from app.web.mcp.tool_server import ToolServer
from app.web.operations import Operation
from app.web.paywall import Paywall
from app.web.replies import Reply
from tollbox.contract.message import Message, about, published
from tollbox.contract.x402.offer import Offer

# A program wrote these bytes, so a browser must save them and never show them as a page.
_DOWNLOAD = {"content-type": "application/octet-stream", "content-disposition": "attachment"}


@published("mcp-message", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
class McpMessage(Message):
    """One JSON-RPC 2.0 message of the Model Context Protocol."""

    jsonrpc: Annotated[str, about(const="2.0")]
    id: str | int | UnsetType | None = UNSET
    method: str | None = None
    params: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


_DESCRIBED = Operation(
    TOPIC,
    "mcp",
    "The same call as the MCP tool `execute`",
    McpMessage,
    McpMessage,
    "optional",
    description="Stateless streamable HTTP. Pay through x402's MCP transport, or send a key. "
    "Figures come back as images.",
    other_answers={
        "202": "A notification was taken.",
        "default": "The transport refused the message.",
    },
)


class _Served(Struct, frozen=True):
    endpoint: McpEndpoint
    server: Callable[[], ToolServer]


@post("/mcp", operation=_DESCRIBED)
async def mcp(request: Incoming, served: Given[_Served]) -> ASGIApp:
    return await served.endpoint.answer(request, served.server())


@get(PATH + "/{place:path}")
async def result_part(place: FromPath[str], links: Given[Links]) -> ASGIApp:
    return Reply(200, await links.read(place), _DOWNLOAD)


def routes(
    paywall: Paywall,
    engine: Engine,
    offers: dict[str, Offer],
    facts: Mapping[str, Any],
    origins: str | None,
) -> list[Any]:
    allowed = [each.rstrip("/") for each in (origins or "*").lower().replace(",", " ").split()]
    endpoint, links = McpEndpoint(paywall.spool, allowed), Links(paywall)

    @functools.cache
    def server() -> ToolServer:
        """Made at the first request, since `facts` is filled in after the routes are."""
        url = facts["url"]
        tool = PaidCall(paywall, engine, offers, url).as_tool(facts["describe_sandbox"]())
        instructions = (
            f"Each call of {TOOL} is paid for, through x402 or from the credit of a Bearer key. "
            f"{url}/llms.txt says how."
        )
        return ToolServer("tollbox", "Tollbox", [tool], instructions, url, links.read_resource)

    dependencies = provide(served=_Served(endpoint, server), links=links)
    return [Router("/", route_handlers=[mcp, result_part], dependencies=dependencies)]
