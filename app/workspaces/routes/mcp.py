"""/mcp: a workspace's tools."""

from typing import TYPE_CHECKING, Any

import msgspec
from litestar.handlers import BaseRouteHandler

from app.errors import InvalidError
from app.http import contract, replies
from app.http.bodies import Incoming, checked, ignored
from app.http.mcp.arguments import unquoted
from app.http.mcp.endpoint import endpoint
from app.http.mcp.excerpts import excerpt
from app.workspaces import commands
from app.workspaces.routes.context import context_of
from app.workspaces.tools import FILE_TOOLS

if TYPE_CHECKING:
    from app.http.mcp.transport import Transport


_STREAM_BYTES = 12_000
_READ_IN_PARTS = "send it to a file, and print parts of that"


async def _use(request: Incoming, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    workspace = context_of(request).workspace
    if name not in FILE_TOOLS:
        fields = unquoted(arguments, contract.schema("exec-request"))
        checked(request, "exec-request", fields, workspace.languages)
        done = await commands.execute(workspace, fields)
        for stream in ("stdout", "stderr"):
            done[stream] = excerpt(done[stream], _STREAM_BYTES, _READ_IN_PARTS)
        return done | ignored(request)
    try:
        tool = msgspec.convert(arguments, FILE_TOOLS[name], strict=False)
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_request", f"{error}.") from None
    return await tool.use(workspace)


class _Call:
    def __init__(self, request: Incoming, arguments: dict[str, Any]) -> None:
        self._request, self._arguments = request, arguments

    async def answer(self, name: str, meta: dict[str, Any]) -> dict[str, Any]:
        arguments = self._arguments
        try:
            facts = await _use(self._request, name, arguments)
        except Exception as error:
            asked = {"path": arguments["path"]} if "path" in arguments else {}
            facts = {"success": False, **asked, **replies.as_api_error(error).describe()}
            facts |= {"files": []} if name == "list-files" else {}
        text = {"type": "text", "text": msgspec.json.encode(facts).decode()}
        return {"isError": "error" in facts or bool(facts.get("exitCode")), "content": [text]}

    def leave(self, *, delivered: bool = False) -> None:
        """Does nothing: a command runs to its end even if the client disconnects."""


def _load(request: Incoming) -> "Transport":
    from app.workspaces.routes.mcp_listing import transport  # noqa: PLC0415

    return transport(context_of(request).workspace.languages)


def routes() -> list[BaseRouteHandler]:
    return [endpoint(_load, _Call)]
