"""One message through the official SDK. Only the first MCP request imports this."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from app import VERSION

Answer = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
"""Takes a tool's name and the call's `_meta`, and returns its result."""


class Transport:
    def __init__(self, name: str, tools: list[types.Tool], **about: Any) -> None:
        """`about` goes to the SDK's Server, and may hold further handlers."""
        self._tools = tools
        self._server: Server[Any] = Server(
            name,
            version=VERSION,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            **about,
        )

    async def exchange(self, scope: Any, message: bytes, answer: Answer) -> tuple[int, bytes]:
        """The status and the body that answer one message."""
        incoming: asyncio.Queue[Any] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": message})
        sent: list[Any] = []

        async def keep(part: Any) -> None:
            sent.append(part)

        # The message has been encoded afresh, and the answer is always JSON.
        ours = {b"content-type": b"application/json", b"accept": b"application/json"}
        theirs = [pair for pair in scope["headers"] if pair[0] not in (*ours, b"content-length")]
        scope = scope | {"headers": [*theirs, *ours.items()], "answer": answer}
        transport = StreamableHTTPSessionManager(self._server, json_response=True, stateless=True)
        async with transport.run():
            await transport.handle_request(scope, incoming.get, keep)
        return sent[0]["status"], b"".join(part.get("body", b"") for part in sent)

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in (names := [tool.name for tool in self._tools]):
            raise MCPError(types.INVALID_PARAMS, f"The tools are: {', '.join(names)}.")
        result = await context.request.scope["answer"](params.name, dict(params.meta or {}))
        return types.CallToolResult.model_validate(result)
