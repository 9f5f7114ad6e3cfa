"""The Litestar application that serves workspaces: bought ones, or a single local one.

It is apart from the service's application, which is open to pages of every origin.
"""

from collections.abc import Sequence
from typing import Any

from litestar import HttpMethod, Router
from litestar.types import ASGIApp

from app.settings import Settings
from app.store.replicas import Replica
from app.web.application import application
from app.web.replies import error_reply
from app.workspaces.bridges import Bridges
from app.workspaces.deliveries import Deliveries
from app.workspaces.host import Workspaces
from app.workspaces.previews import Previews, host_name
from app.workspaces.registry import Record
from app.workspaces.routes import bridged, bridges, commands, files, lifecycle, mcp, pages
from app.workspaces.routes.access import (
    Locate,
    check_same_origin,
    foreign_page,
    header,
    not_a_stray_file_request,
    same_origin,
    with_workspace,
)
from app.workspaces.routes.error_pages import ERROR_PAGES
from tollbox.contract.errors import ForbiddenError

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_METHODS = frozenset(method.value for method in HttpMethod)


def own_routes(settings: Settings, known: Bridges, previews: Previews) -> list[Any]:
    """What every workspace answers by itself. Any other path may be a bridge."""
    routes = [*commands.ROUTES, *lifecycle.ROUTES, *bridges.routes(known, previews)]
    return [*routes, *pages.routes(settings, files.ROUTES), *mcp.routes()]


class Routing:
    def __init__(
        self, workspaces: Workspaces, known: Bridges, previews: Previews, replica: Replica, url: str
    ) -> None:
        self._workspaces, self._bridges, self._previews = workspaces, known, previews
        self._replica, self._url = replica, url

    def in_front_of(
        self, service: ASGIApp, routes: Sequence[Any], deliveries: Deliveries
    ) -> ASGIApp:
        """Serves /w/SECRET, /p/PREVIEW and previews' host names. The rest goes to `service`."""

        async def by_token(scope: Any) -> tuple[Record, str]:
            token = scope["path_params"]["token"]
            record = await self._workspaces.registry.by_token(token)
            await deliveries.note(record)
            return record, f"/w/{token}"

        ours = application([self._workspace("/w/{token:str}", by_token, routes), self._preview()])

        async def serve(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "lifespan":
                return await service(scope, receive, send)
            if self._route_preview_host(scope) or scope["raw_path"].startswith((b"/w/", b"/p/")):
                return await ours(_routable(scope), receive, send)
            origin = header(scope, b"origin")
            if origin == "null" or (origin and self._previews.named_by(origin.partition("://")[2])):
                return await _forbid(foreign_page(), scope, receive, send)
            return await service(scope, receive, send)

        return serve

    def local(self, record: Record, routes: Sequence[Any]) -> ASGIApp:
        """Serves one workspace at the root of a loopback port, which any program can reach."""

        async def the_only_one(_: Any) -> tuple[Record, str]:
            return record, ""

        ours = application([self._workspace("/", the_only_one, routes)])
        previews = application([self._preview()])

        async def serve(scope: Any, receive: Any, send: Any) -> None:
            if scope["type"] == "lifespan":
                return await ours(scope, receive, send)
            if self._route_preview_host(scope):
                return await previews(_routable(scope), receive, send)
            try:
                # A page whose own name resolves to this machine would pass for the same origin.
                if host_name(header(scope, b"host")) not in _LOOPBACK:
                    raise ForbiddenError("foreign_host", "Use localhost or 127.0.0.1 as the host.")
                check_same_origin(scope, self._url)
            except ForbiddenError as error:
                return await _forbid(error, scope, receive, send)
            return await ours(_routable(scope), receive, send)

        return serve

    def _workspace(self, path: str, locate: Locate, routes: Sequence[Any]) -> Router:
        own = Router("/", route_handlers=routes, guards=[same_origin, not_a_stray_file_request])
        return self._router(
            path, locate, own, *bridged.bridge_routes(self._bridges, self._previews)
        )

    def _preview(self) -> Router:
        async def by_preview(scope: Any) -> tuple[Record, str]:
            name = scope["path_params"]["preview"]
            scope["bridge"] = await self._bridges.by_preview(name)
            record = await self._workspaces.registry.get(scope["bridge"].workspace)
            return record, "" if scope.get("has_own_host") else f"/p/{name}"

        routes = bridged.preview_routes(self._bridges, self._previews)
        return self._router("/p/{preview:str}", by_preview, *routes)

    def _router(self, path: str, locate: Locate, *routes: Any) -> Router:
        middleware = with_workspace(locate, self._workspaces, self._replica, self._url)
        return Router(
            path, route_handlers=routes, middleware=[middleware], exception_handlers=ERROR_PAGES
        )

    def _route_preview_host(self, scope: Any) -> bool:
        """Litestar routes by path alone, so a preview's own host name is given its /p/ path."""
        name = self._previews.domain and self._previews.named_by(header(scope, b"host"))
        if name:
            scope["path"], scope["has_own_host"] = f"/p/{name}", True
        return bool(name)


def _routable(scope: Any) -> Any:
    """A bridge takes any method, such as WebDAV's. Litestar routes those as TRACE, which no route
    of ours has, and the proxy sends the real one."""
    if scope["type"] == "http" and scope["method"] not in _METHODS:
        scope["real_method"], scope["method"] = scope["method"], "TRACE"
    return scope


async def _forbid(error: Exception, scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "http":
        await error_reply(error)(scope, receive, send)
    else:
        await send({"type": "websocket.close"})
