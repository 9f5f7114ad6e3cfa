"""Where workspaces are mounted: bought ones in the service, or a single local one at the root."""

from typing import Any

from litestar import HttpMethod, Router
from litestar.types import ASGIApp

from app.web.replies import error_reply
from app.workspaces.previews import Previews, host_name
from app.workspaces.routes import bridge_list, fs, lifecycle, mcp, snapshot_routes, workspace_pages
from app.workspaces.routes.access import (
    Find,
    Found,
    check_same_origin,
    foreign_page,
    header,
    hide_origin,
    not_a_stray_file_request,
    same_origin,
    with_workspace,
)
from app.workspaces.routes.bridged import any_request
from app.workspaces.routes.context import DEPENDENCIES, Hosting
from app.workspaces.routes.error_pages import bare_page_for_browsers
from app.workspaces.routes.exec import ROUTES as EXEC_ROUTES
from app.workspaces.workspace_registry import Record
from tollbox.contract.errors import ForbiddenError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_METHODS = frozenset(method.value for method in HttpMethod)
# Litestar routes by path alone, so a preview's own host name is given one that no bridge can have.
_PREVIEW_HOST = "/(preview)"


def own_routes() -> list[Any]:
    """What every workspace answers by itself. Any other path may be a bridge."""
    ours = [lifecycle.ROUTER, fs.ROUTER, bridge_list.ROUTER, workspace_pages.ROUTER]
    return [*ours, snapshot_routes.ROUTER, *EXEC_ROUTES, *mcp.routes()]


def bought(hosting: Hosting) -> list[Router]:
    """The application that has these must be behind `before_service`."""
    routes = _guarded_and_bridged([*own_routes(), lifecycle.FOR_BOUGHT])
    return [
        _router("/w/{token:str}", hosting, _by_token, routes),
        _router("/p/{preview:str}", hosting, _by_preview_path, any_request("/", "/{path:path}")),
        _router(_PREVIEW_HOST, hosting, _by_preview_host, any_request("/")),
    ]


def local(hosting: Hosting, record: Record) -> list[Router]:
    """The application that has these must be behind `before_local`."""

    async def the_only_one(_hosting: Hosting, _scope: Any) -> Found:
        return Found(record, "")

    return [
        _router("/", hosting, the_only_one, _guarded_and_bridged(own_routes())),
        _router(_PREVIEW_HOST, hosting, _by_preview_host, any_request("/")),
    ]


def _guarded_and_bridged(routes: list[Any]) -> list[Any]:
    own = Router("/", route_handlers=routes, guards=[same_origin, not_a_stray_file_request])
    return [own, *any_request("/{path:path}")]


def _router(path: str, hosting: Hosting, find: Find, routes: list[Any]) -> Router:
    return Router(
        path,
        route_handlers=routes,
        middleware=[with_workspace(hosting, find)],
        dependencies=DEPENDENCIES,
        exception_handlers={Exception: bare_page_for_browsers},
        include_in_schema=False,
    )


async def _by_token(hosting: Hosting, scope: Any) -> Found:
    token = scope["path_params"]["token"]
    return Found(await hosting.workspaces.registry.by_token(token), f"/w/{token}")


async def _by_preview_path(hosting: Hosting, scope: Any) -> Found:
    name = scope["path_params"]["preview"]
    return await _preview(hosting, name, f"/p/{name}")


async def _by_preview_host(hosting: Hosting, scope: Any) -> Found:
    return await _preview(hosting, hosting.previews.named_by(header(scope, b"host")) or "", "")


async def _preview(hosting: Hosting, name: str, base: str) -> Found:
    bridge = await hosting.bridges.by_preview(name)
    return Found(await hosting.workspaces.registry.get(bridge.workspace), base, bridge)


def before_service(service: ASGIApp, previews: Previews) -> ASGIApp:
    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await service(scope, receive, send)
        if _route_preview_host(scope, previews) or scope["raw_path"].startswith((b"/w/", b"/p/")):
            return await service(_routable(scope), receive, send)
        if previews.named_by(header(scope, b"origin").partition("://")[2]):
            return await _forbid(foreign_page(), scope, receive, send)
        return await service(scope, receive, send)

    return serve


def before_local(application: ASGIApp, hosting: Hosting) -> ASGIApp:
    """With no secret in its URL, it refuses strangers on every path, before any routing."""

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await application(scope, receive, send)
        try:
            if not _route_preview_host(scope, hosting.previews):
                # A page whose own name resolves to this machine would pass for the same origin.
                if host_name(header(scope, b"host")) not in _LOOPBACK:
                    raise ForbiddenError("foreign_host", "Use localhost or 127.0.0.1 as the host.")
                check_same_origin(scope, hosting.settings.url)
        except ForbiddenError as error:
            return await _forbid(error, scope, receive, send)
        return await application(_routable(scope), receive, send)

    return serve


def _route_preview_host(scope: Any, previews: Previews) -> bool:
    is_preview = bool(previews.domain and previews.named_by(header(scope, b"host")))
    if is_preview:
        scope["path"] = _PREVIEW_HOST
    return is_preview


def _routable(scope: Any) -> Any:
    hide_origin(scope)
    # A bridge takes any method, such as WebDAV's. Litestar routes those as TRACE, which no route
    # of ours has, and the proxy sends the real one.
    if scope["type"] == "http" and scope["method"] not in _METHODS:
        scope["real_method"], scope["method"] = scope["method"], "TRACE"
    return scope


async def _forbid(error: Exception, scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        await error_reply(error)(scope, receive, send)
    else:
        await send({"type": "websocket.close"})
