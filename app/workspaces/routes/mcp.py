"""/mcp: a workspace's tools."""

from typing import TYPE_CHECKING, Any

import msgspec
from litestar.handlers import BaseRouteHandler

from app.errors import InvalidError
from app.http import contract, replies
from app.http.bodies import Incoming
from app.http.mcp.endpoint import endpoint
from app.workspaces import commands
from app.workspaces.routes.context import context_of
from app.workspaces.tools import FILE_TOOLS
from app.workspaces.workspace import Workspace

if TYPE_CHECKING:
    from app.http.mcp.transport import Transport


async def _use(workspace: Workspace, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if name not in FILE_TOOLS:
        return await commands.execute(workspace, contract.check("exec-request", arguments))
    try:
        tool = msgspec.convert(arguments, FILE_TOOLS[name])
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_request", f"{error}.") from None
    return await tool.use(workspace)


class _Call:
    def __init__(self, request: Incoming, arguments: dict[str, Any]) -> None:
        self._workspace, self._arguments = context_of(request).workspace, arguments

    async def answer(self, name: str, meta: dict[str, Any]) -> dict[str, Any]:
        arguments = self._arguments
        try:
            facts = await _use(self._workspace, name, arguments)
        except Exception as error:
            asked = {"path": arguments["path"]} if "path" in arguments else {}
            facts = {"success": False, **asked, **replies.as_api_error(error).describe()}
            facts |= {"files": []} if name == "list-files" else {}
        text = {"type": "text", "text": msgspec.json.encode(facts).decode()}
        return {"isError": "error" in facts or bool(facts.get("exitCode")), "content": [text]}

    def leave(self, *, delivered: bool = False) -> None:
        """Does nothing: a command runs to its end even if the client disconnects."""


def _load() -> "Transport":
    from app.workspaces.routes.mcp_listing import transport  # noqa: PLC0415

    return transport()


def routes() -> list[BaseRouteHandler]:
    return [endpoint(_load, _Call)]
