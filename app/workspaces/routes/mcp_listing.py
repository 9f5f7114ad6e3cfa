"""A workspace's tools, as the official SDK lists them. Only the first MCP request imports this."""

import msgspec
from mcp import types

from app.http import contract
from app.http.mcp.transport import Transport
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


def transport() -> Transport:
    tools = [_execute(), *(_file_tool(*each) for each in FILE_TOOLS.items())]
    return Transport("tollbox-workspace", tools, title="Tollbox workspace")
