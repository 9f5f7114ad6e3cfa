"""The routes that lead into a workspace's own servers: its bridges, and their previews."""

from typing import Any

from litestar import HttpMethod, WebSocket, route, websocket
from litestar.types import ASGIApp, Scope

from app.web.replies import Reply
from app.workspaces.bridges import Bridge, Bridges
from app.workspaces.routes.access import end_revoked, header
from app.workspaces.routes.bridge_proxy import BridgeProxy
from app.workspaces.routes.context import Context, WorkspaceContext
from app.workspaces.routes.proxy import query_of
from tollbox.contract.errors import MissingError, UnavailableError

_SHOWN_AS_PAGES = ("document", "iframe", "frame", "embed", "object")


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


async def _to_bridge(scope: Any, context: WorkspaceContext) -> ASGIApp:
    scope["path_template"] = "bridge"
    bridges, previews = context.hosting.bridges, context.hosting.previews
    raw: bytes = scope["raw_path"][len(context.base) :]
    if (bridge := await bridges.match(context.record.id, raw.decode("latin-1"))) is None:
        raise MissingError("not_found", "There is no such route or bridge; see llms.txt.")
    rest, is_page = raw[len(bridge.path) :], _is_page(scope)
    # Here a page runs no scripts, since they could read the secret URL.
    if is_page and (there := previews.url(bridge)):
        location = there + (rest.removeprefix(b"/") + query_of(scope)).decode("latin-1")
        return Reply(307, b"{}", {"location": location})
    if is_page and not rest:
        return _with_slash(scope)
    prefix, inner = context.base + bridge.path, previews.inner_path(bridge)
    proxy = BridgeProxy(context.workspace, bridge, prefix, rest, inner, is_preview=False)
    return _until_revoked(bridges, proxy)


def _to_preview(scope: Any, context: WorkspaceContext, bridge: Bridge) -> ASGIApp:
    scope["path_template"] = "preview"
    # Waking would spend its owner's time, and would not bring its server back.
    if not context.workspace.is_running:
        raise UnavailableError("workspace_stopped", "This preview's workspace is stopped.")
    rest = scope["raw_path"][len(context.base) :]
    if not rest and scope.get("method") in ("GET", "HEAD"):
        return _with_slash(scope)
    prefix, inner = context.base or None, context.hosting.previews.inner_path(bridge)
    proxy = BridgeProxy(context.workspace, bridge, prefix, rest, inner, is_preview=True)
    return _until_revoked(context.hosting.bridges, proxy)


async def _answer(scope: Any, context: WorkspaceContext) -> ASGIApp:
    if context.previewed:
        return _to_preview(scope, context, context.previewed)
    return await _to_bridge(scope, context)


async def _over_http(scope: Scope, context: Context) -> ASGIApp:
    return await _answer(scope, context)


async def _over_websocket(socket: WebSocket[Any, Any, Any], context: Context) -> None:
    await (await _answer(socket.scope, context))(socket.scope, socket.receive, socket.send)


def any_request(*paths: str) -> list[Any]:
    over_http = route(list(paths), http_method=list(HttpMethod))(_over_http)
    return [over_http, websocket(list(paths))(_over_websocket)]
