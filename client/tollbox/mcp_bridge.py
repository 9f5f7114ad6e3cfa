"""A stdio MCP server that passes a host's calls to a Tollbox server, and pays for them."""

import asyncio
from typing import Any

import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tollbox import __version__, answers
from tollbox.answers import Answer
from tollbox.client import Client
from tollbox.errors import TollboxError
from tollbox.methods import Headers, Method

_PROGRESS_SECONDS = 10


class Bridge:
    def __init__(self, client: Client, method: Method) -> None:
        self._client, self._method = client, method
        self._abandoned: dict[bytes, asyncio.Task[dict[str, Any]]] = {}
        """Calls that the host gave up on. They are paid for, so a repeat gets their result."""

    async def serve(self) -> None:
        """Until standard input ends."""
        server: Server[Any] = Server(
            "tollbox",
            version=__version__,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_read_resource=self._read_resource,
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(await self._forward("tools/list"))

    async def _list_resources(self, _context: Any, _params: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def _read_resource(self, _context: Any, params: Any) -> types.ReadResourceResult:
        read = await self._forward("resources/read", uri=str(params.uri))
        return types.ReadResourceResult.model_validate(read)

    async def _call_tool(self, context: Any, params: Any) -> types.CallToolResult:
        call = {"name": params.name, "arguments": params.arguments or {}}
        name, seconds = msgspec.json.encode(call, order="sorted"), 0
        buying = self._abandoned.pop(name, None)
        buying = buying or asyncio.create_task(asyncio.to_thread(self._buy, call))
        try:
            while (await asyncio.wait([buying], timeout=_PROGRESS_SECONDS))[1]:
                await context.session.report_progress(seconds := seconds + _PROGRESS_SECONDS)
        except asyncio.CancelledError:
            self._abandoned[name] = buying
            raise
        return types.CallToolResult.model_validate(buying.result())

    def _buy(self, call: dict[str, Any]) -> dict[str, Any]:
        def exchange(headers: Headers) -> Answer:
            result = self._ask("tools/call", call, headers)
            facts, meta = result.get("structuredContent", {}), result.pop("_meta", {})
            if not result.get("isError"):
                return Answer(200, result, receipt=meta.get("x402/payment-response"))
            if "accepts" in facts:
                return Answer(402, facts | {"code": facts["error"]}, challenge=facts)
            return Answer(503 if "retryAfter" in facts else 400, facts)

        try:
            kind = str(call["arguments"].get("tier"))
            return self._client.buyer.buy(exchange, self._method, kind)
        except TollboxError as error:
            return {"isError": True, "content": [{"type": "text", "text": error.message}]}

    async def _forward(self, method: str, **params: object) -> dict[str, Any]:
        try:
            return await asyncio.to_thread(self._ask, method, params, {})
        except TollboxError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None

    def _ask(self, method: str, params: object, headers: Headers) -> dict[str, Any]:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        url = f"{self._client.url}/mcp"
        reply = answers.send(self._client.http, "POST", url, json=message, headers=headers)
        if isinstance(error := (answer := answers.read(reply)).body.get("error"), dict):
            raise TollboxError("mcp_error", str(error.get("message")))
        return dict(answer.checked()["result"])
