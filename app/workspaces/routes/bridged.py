"""The routes that lead into a workspace's own servers: its bridges, and their previews."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import HttpMethod, WebSocket, route, websocket
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.errors import MissingError, UnavailableError
from app.http.bodies import Incoming
from app.http.replies import Reply
from app.workspaces.bridges import Bridges
from app.workspaces.previews import Previews
from app.workspaces.routes.access import header
from app.workspaces.routes.bridge_proxy import BridgeProxy
from app.workspaces.routes.context import context_of
from app.workspaces.routes.proxy import query_of

_Connection = ASGIConnection[Any, Any, Any, Any]


def _any_request(
    paths: list[str], choose: Callable[[_Connection], Awaitable[ASGIApp]]
) -> list[BaseRouteHandler]:
    @route(paths, http_method=list(HttpMethod))
    async def over_http(request: Incoming) -> ASGIApp:
        return await choose(request)

    @websocket(paths)
    async def over_websocket(socket: WebSocket[Any, Any, Any]) -> None:
        await (await choose(socket))(socket.scope, socket.receive, socket.send)

    return [over_http, over_websocket]


def bridge_routes(bridges: Bridges, previews: Previews) -> list[BaseRouteHandler]:
    """For every path that is not one of the workspace's own routes."""

    async def choose(connection: _Connection) -> ASGIApp:
        scope: Any = connection.scope
        context, scope["path_template"] = context_of(connection), "bridge"
        raw: bytes = scope["raw_path"][len(context.base) :]
        if (bridge := await bridges.match(context.record.id, raw.decode("latin-1"))) is None:
            raise MissingError("not_found", "There is no such route or bridge; see llms.txt.")
        rest = raw[len(bridge.path) :]
        is_page = header(scope, b"sec-fetch-dest") == "document" and scope.get("method") == "GET"
        # Here a page could read the secret URL or, on loopback, would be refused its own requests.
        if is_page and (there := previews.url(bridge)):
            location = there + (rest.removeprefix(b"/") + query_of(scope)).decode("latin-1")
            return Reply(307, b"{}", {"location": location})
        return BridgeProxy(context.workspace, bridge, context.base + bridge.path, rest)

    return _any_request(["/{path:path}"], choose)


def preview_routes() -> list[BaseRouteHandler]:
    """For every path of a preview, whose bridge is in the scope."""

    async def choose(connection: _Connection) -> ASGIApp:
        scope: Any = connection.scope
        context, scope["path_template"] = context_of(connection), "preview"
        # Waking would spend its owner's time, and would not bring its server back.
        if not context.workspace.is_running:
            raise UnavailableError("workspace_stopped", "This preview's workspace is stopped.")
        rest = scope["raw_path"][len(context.base) :]
        return BridgeProxy(context.workspace, scope["bridge"], context.base or None, rest)

    return _any_request(["/", "/{path:path}"], choose)
