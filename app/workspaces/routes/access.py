"""Finds the workspace that a request is for, and keeps other sites' pages away from it."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.exceptions import NotFoundException
from litestar.types import ASGIApp, Empty
from litestar.utils.scope.state import ScopeState
from msgspec import Struct

from app.store.replicas import Replica
from app.workspaces.bridges import Bridge
from app.workspaces.routes.context import Hosting, WorkspaceContext, context_of
from app.workspaces.routes.proxy import Headers, ProxyRequest, forward, query_of
from app.workspaces.workspace_registry import Record
from tollbox.contract.errors import (
    ApiError,
    ForbiddenError,
    InvalidError,
    MissingError,
    UnavailableError,
)

_FORWARDED = b"x-tollbox-forwarded"
_REVOKED = 1008
NEW_URL = "/status/url"
_FILE_FLAGS = frozenset({"append", "mkdir", "recursive", "moveTo"})


class Found(Struct, frozen=True):
    """What a request's address leads to. The fields are those of WorkspaceContext."""

    record: Record
    base: str
    previewed: Bridge | None = None


Find = Callable[[Hosting, Any], Awaitable[Found]]
"""Takes a request's scope."""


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


async def not_a_stray_file_request(
    connection: ASGIConnection[Any, Any, Any, Any], _handler: object
) -> None:
    """A guard too: a client turns POST /fs/../restart?mkdir=1 into a restart."""
    is_for_files = connection.scope["path_template"].startswith("/fs")
    if not is_for_files and not _FILE_FLAGS.isdisjoint(connection.query_params):
        raise InvalidError("invalid_request", "This is a file request whose path leaves /fs.")


async def end_revoked(scope: Any, send: Any, message: str) -> None:
    """Ends a request that was interrupted. An answer that has begun is left broken."""
    if scope["type"] == "websocket":
        with suppress(RuntimeError, OSError):  # It has closed already.
            await send({"type": "websocket.close", "code": _REVOKED, "reason": message})
    elif not ScopeState.from_scope(scope).response_started:
        raise MissingError("not_found", message) from None


def hide_origin(scope: Any) -> None:
    """The application's CORS opens every route to every origin, and acts before any router. So it
    is not shown the Origin of a request for a workspace, which `with_workspace` puts back."""
    scope["sent_headers"] = scope["headers"]
    scope["headers"] = [each for each in scope["headers"] if each[0] != b"origin"]


def with_workspace(hosting: Hosting, find: Find) -> Callable[..., ASGIApp]:
    """Middleware that passes a request to the replica that keeps its workspace, or else serves it
    for as long as its URL is not taken back."""
    workspaces = hosting.workspaces

    def wrap(app: ASGIApp) -> ASGIApp:
        async def serve(scope: Any, receive: Any, send: Any) -> None:
            # Metrics and logs name a route in the same way wherever it is served.
            scope["path_template"] = scope["path_template"].removeprefix("/w/{token}") or "/"
            if "sent_headers" not in scope:  # Spelt as //w/ or /%77/, it has passed through CORS.
                raise NotFoundException
            scope["headers"] = scope.pop("sent_headers")
            ScopeState.from_scope(scope).headers = Empty  # CORS has cached those that it saw.
            found = await find(hosting, scope)
            record = found.record
            if record.node != workspaces.node:
                return await pass_on(hosting.replica, record.node, scope, receive, send)
            workspace = workspaces.workspace(record)
            context = WorkspaceContext(hosting, record, workspace, found.base, found.previewed)
            scope["workspace"] = context
            if scope["path_template"] == NEW_URL:  # It must outlast the URL that it takes back.
                return await app(scope, receive, send)
            try:
                async with workspaces.holders.request(workspace, record.token_hash):
                    return await app(scope, receive, send)
            except TimeoutError:
                return await end_revoked(scope, send, "This URL was taken back.")

        return serve

    return wrap


async def pass_on(
    replica: Replica, node: str, scope: Any, receive: Any, send: Any, body: bytes | None = None
) -> None:
    """`body` stands for the request's own, if that has been read."""
    if body is not None:
        receive = _with_body(scope, receive, body)
    scope["path_template"] = "forwarded"
    down = UnavailableError("replica_down", "The machine that keeps this workspace is away.")
    if header(scope, _FORWARDED) or (url := await replica.url_of(node)) is None:
        raise down
    there = urlsplit(url)
    tls_name = there.hostname if there.scheme == "https" else None
    address = (there.hostname, there.port or (443 if tls_name else 80))
    try:
        sock = await asyncio.to_thread(socket.create_connection, address, 5)
    except OSError:
        raise down from None
    target, host = scope["raw_path"] + query_of(scope), header(scope, b"host").encode()
    headers = [*scope["headers"], (_FORWARDED, b"1")]
    request = ProxyRequest(target, host, headers, _without_ours, tls_name=tls_name)
    with sock:
        await forward(scope, receive, send, sock, request)


def _with_body(scope: Any, receive: Any, body: bytes) -> Any:
    kept = [it for it in scope["headers"] if it[0] not in (b"content-length", b"transfer-encoding")]
    scope["headers"] = [*kept, (b"content-length", b"%d" % len(body))]
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def receive_it() -> Any:
        return unread.pop() if unread else await receive()

    return receive_it


def _without_ours(headers: Headers) -> Headers:
    """Without the headers that this replica is about to add again."""
    ours = (b"x-request-id", b"x-content-type-options", b"referrer-policy")
    return [each for each in headers if each[0] not in ours]
