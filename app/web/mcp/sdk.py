"""One message, answered by the official SDK. No other module imports it."""

import asyncio
import base64
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from app import VERSION
from app.web.mcp.tool_server import ToolCall, ToolResult, ToolServer
from tollbox.contract.errors import ApiError

# In place of the client's, since we encode its message afresh and choose how to answer.
_HEADERS = {b"content-type": b"application/json", b"accept": b"application/json, text/event-stream"}


async def exchange(server: ToolServer, call: ToolCall, message: bytes) -> tuple[int, bytes]:
    """The status and the JSON that answer `message`."""
    results: list[ToolResult] = []

    async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        tools = {tool.name: tool for tool in server.tools}
        if params.name not in tools:
            raise MCPError(types.INVALID_PARAMS, f"The tools are: {', '.join(tools)}.")
        call.meta = dict(params.meta or {})
        results.append(result := await tools[params.name].use(call))
        # The content is put in below: passing 4 MB through the SDK takes five times the memory.
        return types.CallToolResult(content=[], is_error=result.is_error, _meta=result.meta)

    handlers = _resource_handlers(server.read_resource) if server.read_resource else {}
    sdk_server: Server[Any] = Server(
        server.name,
        version=VERSION,
        title=server.title,
        instructions=server.instructions,
        website_url=server.website_url,
        on_list_tools=functools.partial(_list_tools, server),
        on_call_tool=call_tool,
        **handlers,
    )
    status, body = await _post(sdk_server, call.request.scope, message)
    return status, _with_content(body, results.pop()) if results else body


async def _post(server: Server[Any], scope: Any, message: bytes) -> tuple[int, bytes]:
    incoming: asyncio.Queue[Any] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": message})
    sent: list[Any] = []

    async def keep(part: Any) -> None:
        sent.append(part)

    theirs = [pair for pair in scope["headers"] if pair[0] not in (*_HEADERS, b"content-length")]
    scope = scope | {"headers": [*theirs, *_HEADERS.items()]}
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, incoming.get, keep)
    return sent[0]["status"], b"".join(part.get("body", b"") for part in sent)


def _with_content(body: bytes, result: ToolResult) -> bytes:
    reply = msgspec.json.decode(body)
    # The content is taken, or a checkout would keep it for as long as the client reads.
    reply["result"]["content"], result.content = result.content, []
    if result.structured_content is not None:
        reply["result"]["structuredContent"] = result.structured_content
    return msgspec.json.encode(reply)


async def _list_tools(server: ToolServer, *_: object) -> types.ListToolsResult:
    # No output schemas: some clients would hold the terms of payment to one, and fail.
    tools = [
        types.Tool(
            name=tool.name,
            title=tool.title,
            description=tool.description,
            input_schema=tool.input_schema,
            annotations=types.ToolAnnotations.model_validate(tool.hints) if tool.hints else None,
        )
        for tool in server.tools
    ]
    return types.ListToolsResult(tools=tools)


def _resource_handlers(read: Callable[[str], Awaitable[bytes]]) -> dict[str, Any]:
    """The lists are empty, since only a tool's result names a resource."""

    async def list_resources(*_: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(
        _: object, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        try:
            return types.ReadResourceResult(
                contents=[_contents(params.uri, await read(params.uri))]
            )
        except ApiError as error:
            raise MCPError(types.INVALID_PARAMS, error.message) from None

    return {
        "on_list_resources": list_resources,
        "on_list_resource_templates": list_templates,
        "on_read_resource": read_resource,
    }


def _contents(uri: str, data: bytes) -> types.TextResourceContents | types.BlobResourceContents:
    try:
        return types.TextResourceContents(uri=uri, text=data.decode())
    except UnicodeDecodeError:
        return types.BlobResourceContents(uri=uri, blob=base64.b64encode(data).decode())
