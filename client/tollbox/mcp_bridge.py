"""A stdio MCP server that passes a host's calls to a Tollbox server, and pays for them."""

import asyncio
import os
import signal
from contextlib import closing
from typing import Any

import httpx
import msgspec
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tollbox import __version__, answers
from tollbox.answers import Answer
from tollbox.client import Client
from tollbox.errors import TollboxError
from tollbox.lasting_workspace import LastingWorkspace
from tollbox.methods import Headers, Method

_PROGRESS_SECONDS = 10
_EXECUTE, _IN_WORKSPACE = "execute", "workspace-execute"
_USUAL_SECONDS, _MOST_SECONDS = 300, 3600
_SESSION = {
    "type": "string",
    "description": "A name, such as main. Python or JavaScript then runs as a notebook cell in "
    "your workspace, and keeps its variables and files for later calls with that name.",
}
_ABOUT_SESSION = (
    "To keep variables and files between calls, give `session`. That, and the other tools, use one "
    "workspace, which is bought when it is first needed. Send it files with write-file."
)


class Bridge:
    def __init__(self, client: Client, method: Method) -> None:
        self._client, self._method = client, method
        self._workspace = LastingWorkspace(client)
        self._its_tools: list[dict[str, Any]] | None = None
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
        signal.signal(signal.SIGTERM, self._on_terminate)
        with closing(self._workspace):
            async with stdio_server() as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())

    def _on_terminate(self, *_: object) -> None:
        """An ordinary exit would wait for the thread that reads standard input."""
        self._workspace.close()
        os._exit(128 + signal.SIGTERM)

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        listed = await self._forward("tools/list")
        if more := await asyncio.to_thread(self._workspace_tools):
            [execute] = (each for each in listed["tools"] if each["name"] == _EXECUTE)
            execute["inputSchema"]["properties"]["session"] = _SESSION
            execute["description"] = f"{_ABOUT_SESSION}\n\nWithout it: {execute['description']}"
            execute["annotations"] = execute.get("annotations", {}) | {"destructiveHint": True}
        return types.ListToolsResult.model_validate(listed | {"tools": listed["tools"] + more})

    def _workspace_tools(self) -> list[dict[str, Any]]:
        """Empty if the server sells no workspaces."""
        if self._its_tools is None:
            reply = answers.send(
                self._client.http, "GET", f"{self._client.url}/api/workspaces/tools"
            )
            tools = [] if reply.status_code == 404 else answers.read(reply).checked()["tools"]
            self._its_tools = [
                each | {"name": _IN_WORKSPACE} if each["name"] == _EXECUTE else each
                for each in tools
            ]
        return self._its_tools

    async def _list_resources(self, _context: Any, _params: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[])

    async def _read_resource(self, _context: Any, params: Any) -> types.ReadResourceResult:
        read = await self._forward("resources/read", uri=str(params.uri))
        return types.ReadResourceResult.model_validate(read)

    async def _call_tool(self, context: Any, params: Any) -> types.CallToolResult:
        call: dict[str, Any] = {"name": params.name, "arguments": params.arguments or {}}
        name, seconds = msgspec.json.encode(call, order="sorted"), 0
        buying = self._abandoned.pop(name, None)
        buying = buying or asyncio.create_task(asyncio.to_thread(self._use, **call))
        try:
            while (await asyncio.wait([buying], timeout=_PROGRESS_SECONDS))[1]:
                await context.session.report_progress(seconds := seconds + _PROGRESS_SECONDS)
        except asyncio.CancelledError:
            if call["name"] == _EXECUTE and not call["arguments"].get("session"):
                self._abandoned[name] = buying
            raise
        return types.CallToolResult.model_validate(buying.result())

    def _use(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            if name != _EXECUTE:
                return self._in_workspace(name, arguments)
            if not arguments.get("session"):
                return self._buy({key: it for key, it in arguments.items() if key != "session"})
            # A cell is always in notebook mode, and has its workspace's tier.
            cell = {key: it for key, it in arguments.items() if key not in ("code", "mode", "tier")}
            if not arguments.get("code") or arguments.get("files"):
                message = "With session, send code and no files: write-file puts a file there."
                raise TollboxError("invalid_request", message)
            return self._in_workspace(_IN_WORKSPACE, cell | {"command": arguments.get("code")})
        except TollboxError as error:
            return {"isError": True, "content": [{"type": "text", "text": error.message}]}

    def _in_workspace(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if not (tool := next((it for it in self._workspace_tools() if it["name"] == name), None)):
            raise TollboxError("unknown_tool", f"This server has no tool {name}: list the tools.")
        # Nothing is bought for a call that would be refused.
        for needed in set(tool["inputSchema"].get("required", ())) - arguments.keys():
            raise TollboxError("invalid_request", f"{needed} is required.")
        asked = arguments.get("timeoutSecs")
        seconds = asked if isinstance(asked, int | float) else _USUAL_SECONDS
        if not 0 < seconds <= _MOST_SECONDS:
            message = f"timeoutSecs is in seconds: above 0, and at most {_MOST_SECONDS}."
            raise TollboxError("invalid_request", message)
        # Files can be read with no time left.
        workspace = self._workspace.ready_for(0 if tool["annotations"]["readOnlyHint"] else seconds)
        call = {"name": _EXECUTE if name == _IN_WORKSPACE else name, "arguments": arguments}
        return _result(
            workspace.ask("POST", "/mcp", _MOST_SECONDS, json=_message("tools/call", call))
        )

    def _buy(self, arguments: dict[str, Any]) -> dict[str, Any]:
        def exchange(headers: Headers) -> Answer:
            reply = self._send("tools/call", {"name": _EXECUTE, "arguments": arguments}, headers)
            result = _result_in(reply)
            facts, meta = result.get("structuredContent", {}), result.pop("_meta", {})
            if not result.get("isError"):
                return Answer(200, result, receipt=meta.get("x402/payment-response"))
            if "accepts" in facts:
                return Answer(402, facts | {"code": facts["error"]}, answers.timed(facts, reply))
            return Answer(503 if "retryAfter" in facts else 400, facts)

        return self._client.buyer.buy(exchange, self._method, str(arguments.get("tier")))

    async def _forward(self, method: str, **params: object) -> dict[str, Any]:
        try:
            return _result_in(await asyncio.to_thread(self._send, method, params, {}))
        except TollboxError as error:
            raise MCPError(types.INTERNAL_ERROR, error.message) from None

    def _send(self, method: str, params: object, headers: Headers) -> httpx.Response:
        url, message = f"{self._client.url}/mcp", _message(method, params)
        return answers.send(self._client.http, "POST", url, json=message, headers=headers)


def _message(method: str, params: object) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def _result_in(reply: httpx.Response) -> dict[str, Any]:
    answer = answers.read(reply)
    return _result(answer.body if isinstance(answer.body.get("error"), dict) else answer.checked())


def _result(message: dict[str, Any]) -> dict[str, Any]:
    if isinstance(error := message.get("error"), dict):
        raise TollboxError("mcp_error", str(error.get("message")))
    return dict(message["result"])
