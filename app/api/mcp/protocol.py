"""The protocol itself, spoken by the official SDK. Only the first MCP request imports this."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from app import VERSION
from app.api import contract
from app.api.offers import RUN_DESCRIPTION, TOOL

Answer = Callable[[dict[str, Any]], Awaitable[dict[str, Any]]]
"""Takes a call's `_meta`, and returns its result."""


class Protocol:
    def __init__(self, url: str, about_sandbox: str) -> None:
        # No output schema: some clients would hold the terms of payment to it, and fail.
        self._tool = types.Tool(
            name=TOOL,
            title="Run code",
            description=f"{RUN_DESCRIPTION}\n\n{about_sandbox}",
            input_schema=contract.schema("execute-request"),
            annotations=types.ToolAnnotations(destructive_hint=False, open_world_hint=False),
        )
        self._server: Server[Any] = Server(
            "tollbox",
            version=VERSION,
            title="Tollbox",
            website_url=url,
            instructions=f"Each call of {TOOL} is paid for, through x402 or from the credit of a "
            f"Bearer key. {url}/llms.txt says how.",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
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
        return types.ListToolsResult(tools=[self._tool])

    async def _call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name != TOOL:
            raise MCPError(types.INVALID_PARAMS, f"The only tool is {TOOL}.")
        result = await context.request.scope["answer"](dict(params.meta or {}))
        return types.CallToolResult.model_validate(result)
