"""The routes that lead into a workspace's own servers: its bridges, and their previews."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import HttpMethod, WebSocket, route, websocket
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.web.bodies import Incoming
from app.web.replies import Reply
from app.workspaces.bridges import Bridges
from app.workspaces.previews import Previews
from app.workspaces.routes.access import end_revoked, header
from app.workspaces.routes.bridge_proxy import BridgeProxy
from app.workspaces.routes.context import context_of
from app.workspaces.routes.proxy import query_of
from tollbox.contract.errors import MissingError, UnavailableError

_Connection = ASGIConnection[Any, Any, Any, Any]
_SHOWN_AS_PAGES = ("document", "iframe", "frame", "embed", "object")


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


def _with_slash(scope: Any) -> ASGIApp:
    """A page's relative URLs need the slash."""
    location = scope["raw_path"] + b"/" + query_of(scope)
    return Reply(307, b"{}", {"location": location.decode("latin-1")})


def _is_page(scope: Any) -> bool:
    # Browsers send Sec-Fetch-Dest only over HTTPS and to localhost.
    wants_html = header(scope, b"accept").startswith("text/html,application/xhtml")
    is_shown = wants_html or header(scope, b"sec-fetch-dest") in _SHOWN_AS_PAGES
    return is_shown and scope.get("method") == "GET"


def _until_revoked(bridges: Bridges, proxy: BridgeProxy) -> ASGIApp:
    as_preview = proxy.is_preview

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        try:
            async with bridges.until_revoked(proxy.bridge, as_preview=as_preview):
                await proxy(scope, receive, send)
        except TimeoutError:
            message = f"This {'preview was revoked' if as_preview else 'bridge was removed'}."
            await end_revoked(scope, send, message)

    return serve


def bridge_routes(bridges: Bridges, previews: Previews) -> list[BaseRouteHandler]:
    """For every path that is not one of the workspace's own routes."""

    async def choose(connection: _Connection) -> ASGIApp:
        scope: Any = connection.scope
        context, scope["path_template"] = context_of(connection), "bridge"
        raw: bytes = scope["raw_path"][len(context.base) :]
        if (bridge := await bridges.match(context.record.id, raw.decode("latin-1"))) is None:
            raise MissingError("not_found", "There is no such route or bridge; see llms.txt.")
        rest = raw[len(bridge.path) :]
        is_page = _is_page(scope)
        # Here a page runs no scripts, since they could read the secret URL.
        if is_page and (there := previews.url(bridge)):
            location = there + (rest.removeprefix(b"/") + query_of(scope)).decode("latin-1")
            return Reply(307, b"{}", {"location": location})
        if is_page and not rest:
            return _with_slash(scope)
        prefix, inner = context.base + bridge.path, previews.inner_path(bridge)
        proxy = BridgeProxy(context.workspace, bridge, prefix, rest, inner, is_preview=False)
        return _until_revoked(bridges, proxy)

    return _any_request(["/{path:path}"], choose)


def preview_routes(bridges: Bridges, previews: Previews) -> list[BaseRouteHandler]:
    """For every path of a preview, whose bridge is in the scope."""

    async def choose(connection: _Connection) -> ASGIApp:
        scope: Any = connection.scope
        context, scope["path_template"] = context_of(connection), "preview"
        # Waking would spend its owner's time, and would not bring its server back.
        if not context.workspace.is_running:
            raise UnavailableError("workspace_stopped", "This preview's workspace is stopped.")
        rest = scope["raw_path"][len(context.base) :]
        if not rest and scope.get("method") in ("GET", "HEAD"):
            return _with_slash(scope)
        bridge, inner = scope["bridge"], previews.inner_path(scope["bridge"])
        proxy = BridgeProxy(
            context.workspace, bridge, context.base or None, rest, inner, is_preview=True
        )
        return _until_revoked(bridges, proxy)

    return _any_request(["/", "/{path:path}"], choose)
