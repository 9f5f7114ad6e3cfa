"""/mcp: a workspace's tools."""

import functools

import msgspec
from litestar import Router, get, post
from litestar.types import ASGIApp

from app.sandbox.languages import Languages, by_spelling
from app.web import contract, replies
from app.web.bodies import Incoming, ignored, parsed
from app.web.injection import Given, provide
from app.web.mcp.arguments import portable, unquoted
from app.web.mcp.endpoint import McpEndpoint
from app.web.mcp.shortening import Json, excerpt, take_images
from app.web.mcp.tool_server import Image, McpTool, Text, ToolCall, ToolResult, ToolServer
from app.web.operations import Operation
from app.web.spool import Spool
from app.workspaces import dispatch
from app.workspaces.cells import MORE_OMITTED
from app.workspaces.file_tools import FILE_TOOLS, list_files
from app.workspaces.routes.buying import TOPIC
from app.workspaces.routes.context import ThisWorkspace
from app.workspaces.run_tools import RUN_TOOLS
from app.workspaces.snapshots import SNAPSHOT_TOOLS
from app.workspaces.tools import Tool, use_tool
from app.workspaces.workspace import Workspace
from tollbox.contract.commands import CommandRequest
from tollbox.contract.message import Schema
from tollbox.contract.workspaces import WorkspaceTools

_ABOUT_EXECUTE = (
    "Runs a shell command, or a program in another language, in /sandbox. Files there last. With "
    "`session`, Python or JavaScript keeps its variables, as in a notebook, and figures come back "
    "as images. With `background`, it starts a job."
)
_LIST = Operation(TOPIC, "listWorkspaceTools", "List a workspace's MCP tools", WorkspaceTools)
_TOOLS = (*FILE_TOOLS, *RUN_TOOLS, *SNAPSHOT_TOOLS)
_STREAM_BYTES = 12_000
_IN_A_FILE = "send it to a file, and read parts of that"
_ADVICE = {"stdout": _IN_A_FILE, "stderr": _IN_A_FILE, "output": "read a part, by offset and limit"}


@post("/mcp")
async def mcp(request: Incoming, workspace: ThisWorkspace, endpoint: Given[McpEndpoint]) -> ASGIApp:
    others = [_offered(workspace, tool) for tool in _TOOLS]
    server = ToolServer("tollbox-workspace", "Tollbox workspace", [_execute(workspace), *others])
    return await endpoint.answer(request, server)


def routes() -> list[Router]:
    dependencies = provide(endpoint=McpEndpoint(Spool()))
    return [Router("/", route_handlers=[mcp], dependencies=dependencies)]


@get("/api/workspaces/tools", operation=_LIST)
async def list_tools(tools: Given[WorkspaceTools]) -> WorkspaceTools:
    return tools


def listing(languages: Languages) -> Router:
    """So that a client can offer the tools before it has bought a workspace."""
    described = [("execute", _ABOUT_EXECUTE, _execute_schema(languages), False)]
    for tool in _TOOLS:
        described.append((tool.name, tool.description, _input_schema(tool), tool.read_only))
    tools = [
        {"name": name, "description": about, "inputSchema": schema}
        | {"annotations": {"readOnlyHint": is_read_only}}
        for name, about, schema, is_read_only in described
    ]
    given = provide(tools=WorkspaceTools(tools))
    return Router("/", route_handlers=[list_tools], dependencies=given)


def _execute(workspace: Workspace) -> McpTool:
    async def use(call: ToolCall) -> ToolResult:
        try:
            fields = unquoted(call.arguments, contract.schema(CommandRequest))
            asked = parsed(call.request, CommandRequest, fields, workspace.languages)
            facts = msgspec.to_builtins(await dispatch.run(workspace, asked))
        except Exception as error:
            return _result(_refusal(call, error))
        facts |= {"ignoredFields": unknown} if (unknown := ignored(call.request)) else {}
        return _result(facts, has_failed=bool(facts.get("exitCode")))

    return McpTool("execute", _ABOUT_EXECUTE, _execute_schema(workspace.languages), use)


def _execute_schema(languages: Languages) -> Schema:
    schema = portable(contract.schema(CommandRequest))
    schema["properties"]["language"]["enum"] = list(by_spelling(languages.values()))
    return schema


def _offered(workspace: Workspace, tool: Tool) -> McpTool:
    async def use(call: ToolCall) -> ToolResult:
        try:
            facts = await use_tool(workspace, tool, call.arguments)
        except Exception as error:
            facts = _refusal(call, error) | ({"files": []} if tool is list_files else {})
        return _result(facts)

    hints = {"readOnlyHint": tool.read_only}
    return McpTool(tool.name, tool.description, _input_schema(tool), use, hints=hints)


@functools.cache
def _input_schema(tool: Tool) -> Schema:
    [schema] = msgspec.json.schema(tool.arguments)["$defs"].values()
    return portable(schema)


def _refusal(call: ToolCall, error: Exception) -> Json:
    asked = {"path": call.arguments["path"]} if "path" in call.arguments else {}
    return {"success": False, **asked, **replies.as_api_error(error).describe()}


def _result(facts: Json, *, has_failed: bool = False) -> ToolResult:
    """A text block of JSON that a model's context can take, and a block for each image."""
    for name in _ADVICE.keys() & facts.keys():
        facts[name] = excerpt(facts[name], _STREAM_BYTES, _ADVICE[name])
    if raised := facts.get("exception"):
        facts["exception"] = {name: excerpt(text, 2000) for name, text in raised.items()}
    images = []
    if "image" in facts:
        images = [Image(facts.pop("image"), facts["mimeType"])]
    elif "stdout" in facts and facts.get("files"):
        images = _take_figures(facts)
    return ToolResult([Text.as_json(facts), *images], is_error=has_failed or "error" in facts)


def _take_figures(cell: Json) -> list[Image]:
    """A file that does not fit is still named, since it is in the workspace."""
    written, omitted = cell["files"], cell["omittedFiles"]
    images = take_images(cell)
    if cell["omittedFiles"] != omitted:
        cell["omittedFiles"].append(MORE_OMITTED)
    shown = {*cell["images"], *(file["path"] for file in cell["files"])}
    cell["files"] += [{"path": file["path"]} for file in written if file["path"] not in shown]
    return images
