"""Finds the workspace that a request is for, and keeps other sites' pages away from it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.types import ASGIApp

from app.errors import ApiError, ForbiddenError, UnavailableError
from app.store.replicas import Replica
from app.workspaces.host import Workspaces
from app.workspaces.registry import Record
from app.workspaces.routes.context import WorkspaceContext, context_of
from app.workspaces.routes.proxy import Headers, ProxyRequest, forward, query_of

_FORWARDED = b"x-tollbox-forwarded"

Locate = Callable[[Any], Awaitable[tuple[Record, str]]]
"""From a request's scope: its workspace, and the path that the workspace is served under."""


def header(scope: Any, name: bytes) -> str:
    return str(dict(scope["headers"]).get(name, b"").decode("latin-1").lower())


def foreign_page() -> ApiError:
    return ForbiddenError("foreign_origin", "A page from another origin may not use this route.")


def check_same_origin(scope: Any, url: str) -> None:
    origin = header(scope, b"origin")
    ours = (header(scope, b"host"), urlsplit(url).netloc.lower())
    if origin and origin.partition("://")[2] not in ours:
        raise foreign_page()


async def same_origin(connection: ASGIConnection[Any, Any, Any, Any], _handler: object) -> None:
    """A guard for a workspace's own routes."""
    check_same_origin(connection.scope, context_of(connection).url)


def with_workspace(
    locate: Locate, workspaces: Workspaces, replica: Replica, url: str
) -> Callable[..., ASGIApp]:
    """Middleware that gives a request its WorkspaceContext, or passes it to the replica that
    keeps the workspace."""

    def wrap(app: ASGIApp) -> ASGIApp:
        async def serve(scope: Any, receive: Any, send: Any) -> None:
            # Metrics and logs name a route in the same way wherever it is served.
            scope["path_template"] = scope["path_template"].removeprefix("/w/{token}") or "/"
            record, base = await locate(scope)
            if record.node != workspaces.node:
                return await _pass_on(scope, receive, send, replica, record.node)
            workspace = workspaces.workspace(record)
            scope["workspace"] = WorkspaceContext(record, workspace, base, url + base)
            return await app(scope, receive, send)

        return serve

    return wrap


async def _pass_on(scope: Any, receive: Any, send: Any, replica: Replica, node: str) -> None:
    scope["path_template"] = "forwarded"
    down = UnavailableError("replica_down", "The machine that keeps this workspace is away.")
    if header(scope, _FORWARDED) or (url := await replica.url_of(node)) is None:
        raise down
    address = (urlsplit(url).hostname, urlsplit(url).port or 80)
    try:
        sock = await asyncio.to_thread(socket.create_connection, address, 5)
    except OSError:
        raise down from None
    target, host = scope["raw_path"] + query_of(scope), header(scope, b"host").encode()
    request = ProxyRequest(target, host, [*scope["headers"], (_FORWARDED, b"1")], _without_ours)
    with sock:
        await forward(scope, receive, send, sock, request)


def _without_ours(headers: Headers) -> Headers:
    """Without the headers that this replica is about to add again."""
    ours = (b"x-request-id", b"x-content-type-options", b"referrer-policy")
    return [each for each in headers if each[0] not in ours]
