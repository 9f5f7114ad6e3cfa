"""/mcp: a workspace's tools."""

from typing import TYPE_CHECKING, Any

import msgspec
from litestar.handlers import BaseRouteHandler

from app.executions.mcp.result import as_text, take_images
from app.web import contract, replies
from app.web.bodies import Incoming, checked, ignored
from app.web.mcp.arguments import unquoted
from app.web.mcp.endpoint import endpoint
from app.web.mcp.excerpts import excerpt
from app.workspaces import runs
from app.workspaces.cells import MORE_OMITTED
from app.workspaces.routes.context import context_of
from app.workspaces.run_tools import RUN_TOOLS
from app.workspaces.tools import FILE_TOOLS, use_tool

if TYPE_CHECKING:
    from app.web.mcp.transport import Transport


TOOLS = FILE_TOOLS | RUN_TOOLS
_STREAM_BYTES = 12_000
_IN_A_FILE = "send it to a file, and read parts of that"
_ADVICE = {"stdout": _IN_A_FILE, "stderr": _IN_A_FILE, "output": "read a part, by offset and limit"}


async def _use(request: Incoming, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    workspace = context_of(request).workspace
    if name in TOOLS:
        return await use_tool(workspace, TOOLS[name], arguments)
    fields = unquoted(arguments, contract.schema("exec-request"))
    checked(request, "exec-request", fields, workspace.languages)
    return await runs.run(workspace, fields) | (
        {"ignoredFields": ignored(request)} if ignored(request) else {}
    )


def _content(answer: dict[str, Any]) -> list[dict[str, Any]]:
    """A text block of JSON that a model's context can take, and a block for each image."""
    facts, images = msgspec.to_builtins(answer), []
    for name in _ADVICE.keys() & facts.keys():
        facts[name] = excerpt(facts[name], _STREAM_BYTES, _ADVICE[name])
    if raised := facts.get("exception"):
        facts["exception"] = {name: excerpt(text, 2000) for name, text in raised.items()}
    if "image" in facts:
        images = [{"type": "image", "data": facts.pop("image"), "mimeType": facts["mimeType"]}]
    elif "stdout" in facts and (written := [file["path"] for file in facts.get("files", ())]):
        images = take_images(facts)
        if len(facts["omittedFiles"]) < len(answer["omittedFiles"]):
            facts["omittedFiles"].append(MORE_OMITTED)
        shown = {*facts["images"], *(file["path"] for file in facts["files"])}
        facts["files"] += [{"path": path} for path in written if path not in shown]
    return [as_text(facts), *images]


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
        has_failed = "error" in facts or (name == "execute" and bool(facts.get("exitCode")))
        return {"isError": has_failed, "content": _content(facts)}

    def leave(self, *, delivered: bool = False) -> None:
        """Does nothing: a command runs to its end even if the client disconnects."""


def _load(request: Incoming) -> "Transport":
    from app.workspaces.routes.mcp_listing import transport  # noqa: PLC0415

    return transport(context_of(request).workspace.languages)


def routes() -> list[BaseRouteHandler]:
    return [endpoint(_load, _Call)]
