"""A workspace's tools, as the official SDK lists them. Only the first MCP request imports this."""

from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server

from app import VERSION
from app.api import contract
from app.api.mcp.protocol import Protocol
from app.sandbox.languages import SPELLINGS
from app.workspaces.tools import FILE_TOOLS


def _execute() -> types.Tool:
    schema = contract.schema("exec-request")
    language = schema["properties"]["language"] | {"enum": list(SPELLINGS)}
    return types.Tool(
        name="execute",
        description="Runs a shell command, or a Python, JavaScript or TypeScript program, in "
        "/sandbox. Files there last, and what it leaves in the background keeps running.",
        input_schema=schema | {"properties": schema["properties"] | {"language": language}},
    )


def _file_tool(name: str, kind: type) -> types.Tool:
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return types.Tool(
        name=name,
        description=schema.pop("description"),
        input_schema=schema,
        annotations=types.ToolAnnotations(read_only_hint=name != "write-file"),
    )


class WorkspaceProtocol(Protocol):
    def __init__(self) -> None:
        self._tools = [_execute(), *(_file_tool(*each) for each in FILE_TOOLS.items())]
        self._server = Server(
            "tollbox-workspace",
            version=VERSION,
            title="Tollbox workspace",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in (names := [tool.name for tool in self._tools]):
            raise MCPError(types.INVALID_PARAMS, f"The tools are {', '.join(names)}.")
        result = await context.request.scope["answer"]({"tool": params.name})
        return types.CallToolResult.model_validate(result)
