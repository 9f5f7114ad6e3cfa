"""A workspace's tools, as the official SDK lists them. Only the first MCP request imports this."""

import msgspec
from mcp import types

from app.sandbox.languages import LANGUAGES, Languages, by_spelling
from app.web import contract
from app.web.mcp.arguments import portable
from app.web.mcp.transport import Transport
from app.workspaces.run_tools import RUN_TOOLS
from app.workspaces.tools import FILE_TOOLS


def _execute(languages: Languages) -> types.Tool:
    schema = portable(contract.schema("exec-request"))
    language = schema["properties"]["language"] | {"enum": list(by_spelling(languages.values()))}
    return types.Tool(
        name="execute",
        description="Runs a shell command, or a program in another language, in /sandbox. "
        "Files there last. With `session`, Python or JavaScript keeps its variables, as in a "
        "notebook, and figures come back as images. With `background`, it starts a job.",
        input_schema=schema | {"properties": schema["properties"] | {"language": language}},
    )


def _tool(name: str, kind: type) -> types.Tool:
    schema = portable(msgspec.json.schema(kind)["$defs"][kind.__name__])
    return types.Tool(
        name=name,
        description=" ".join(schema.pop("description").split()),
        input_schema=schema,
        annotations=types.ToolAnnotations(
            read_only_hint=name.startswith(("read", "list", "search"))
        ),
    )


def transport(languages: Languages = LANGUAGES) -> Transport:
    tools = [_execute(languages), *(_tool(*each) for each in (FILE_TOOLS | RUN_TOOLS).items())]
    return Transport("tollbox-workspace", tools, title="Tollbox workspace")
