"""Mounts the routes, and finds the sandbox that a request from inside a client is for."""

import base64
import hashlib
import hmac
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from litestar import Request, Router, get, route
from litestar.di import Provide
from litestar.enums import HttpMethod
from litestar.types import ASGIApp, Scope

from app.compat.e2b import cells, commands, contents, files, lifecycle, wire
from app.compat.e2b.messages import USUAL_SECONDS
from app.compat.e2b.rows import Sandbox
from app.compat.e2b.sandboxes import Sandboxes
from app.concurrency import every
from app.feature import Core
from app.web.bodies import Incoming
from app.web.injection import provide
from app.workspaces.holders import CHECK_SECONDS
from app.workspaces.host import Workspaces
from app.workspaces.routes.access import pass_on
from tollbox.contract.errors import MissingError, UnauthorizedError

PREFIX = "/compat/e2b"
_PRUNE_SECONDS = 3600


def _is(secret: str, given: str) -> bool:
    return hmac.compare_digest(secret.encode(), given.encode())


async def _by_signature(sandboxes: Sandboxes, request: Incoming) -> Sandbox:
    """The URL that a client signs does not name its sandbox."""
    query, action = request.query_params, "read" if request.method == "GET" else "write"
    if "signature" not in query:
        raise MissingError("not_found", "Not Found. /llms.txt lists the routes.")
    until = query.get("signature_expiration", "")
    for sandbox in await sandboxes.rows.running():
        parts = (query.get("path", ""), action, query.get("username", ""), sandbox.token, until)
        digest = hashlib.sha256(":".join(parts).removesuffix(":").encode()).digest()
        if _is(f"v1_{base64.b64encode(digest).decode().rstrip('=')}", query["signature"]):
            if until and not (until.isdecimal() and len(until) < 20 and int(until) >= time.time()):
                raise UnauthorizedError("expired", "signature is already expired")
            return sandbox
    raise UnauthorizedError("invalid_signature", "The signature fits no sandbox that runs.")


async def _by_headers(sandboxes: Sandboxes, request: Incoming, *, needs_token: bool) -> Sandbox:
    name = request.headers.get("e2b-sandbox-id", "")
    if not (sandbox := await sandboxes.rows.named_by(name)) or not sandbox.key_hash:
        raise wire.NotRunningError
    if not _is(sandbox.id, name):
        raise wire.NotRunningError
    if needs_token and not _is(sandbox.token, request.headers.get("x-access-token", "")):
        raise UnauthorizedError("invalid_token", "X-Access-Token is not this sandbox's.")
    return sandbox


def _inside(sandboxes: Sandboxes, *, needs_token: bool = True) -> Callable[..., ASGIApp]:
    def wrap(app: ASGIApp) -> ASGIApp:
        async def serve(scope: Any, receive: Any, send: Any) -> None:
            request: Incoming = Request(scope)
            if scope["path"].startswith(PREFIX):
                sandbox = await _by_headers(sandboxes, request, needs_token=needs_token)
            else:
                sandbox = await _by_signature(sandboxes, request)
            if sandbox.node != sandboxes.workspaces.node:
                return await pass_on(sandboxes.core.replica, sandbox.node, scope, receive, send)
            wire.check_user(request)
            if not sandboxes.running(sandbox) and sandbox.asked.auto_resume.enabled:
                await sandboxes.connect(sandbox, USUAL_SECONDS)
            if not (running := sandboxes.running(sandbox)):
                raise wire.NotRunningError
            scope["running"] = running
            return await app(scope, receive, send)

        return serve

    return wrap


async def _running(scope: Scope) -> Any:
    return scope["running"]  # type: ignore[typeddict-item]


@get("/health", status_code=204)
async def health() -> None:
    pass


@route(
    # Below a path that has routes, Litestar does not fall back to the first of these.
    ["/{rest:path}", "/sandboxes/{name:str}/{part:str}", "/v2/sandboxes/{name:str}/{part:str}"],
    http_method=[it for it in HttpMethod if it not in ("HEAD", "OPTIONS")],
)
async def unsupported() -> None:
    raise wire.UnsupportedError("unsupported", "This server does not have this part of E2B.")


async def open_routes(stack: AsyncExitStack, core: Core, workspaces: Workspaces) -> list[Router]:
    sandboxes = Sandboxes(core, workspaces)
    stack.push_async_callback(sandboxes.tasks.finish)
    stack.callback(sandboxes.tasks.start(sandboxes.go_on()).cancel)
    await stack.enter_async_context(every(CHECK_SECONDS, sandboxes.end_outdated))
    await stack.enter_async_context(every(_PRUNE_SECONDS, sandboxes.rows.prune))

    def inside(
        path: str, routes: list[Any], on_error: Any = wire.plain_error, **how: bool
    ) -> Router:
        return Router(
            path,
            route_handlers=routes,
            middleware=[_inside(sandboxes, **how)],
            dependencies={"running": Provide(_running)},
            exception_handlers={Exception: on_error},
        )

    whole = Router(
        PREFIX,
        route_handlers=[
            lifecycle.router(),
            inside("/", [*contents.ROUTES, cells.execute]),
            inside("/", [health, *cells.CONTEXTS], needs_token=False),
            inside("/process.Process", commands.ROUTES, wire.connect_error),
            inside("/filesystem.Filesystem", files.ROUTES, wire.connect_error),
            unsupported,
        ],
        dependencies=provide(sandboxes=sandboxes),
        exception_handlers={Exception: wire.plain_error},
    )
    # A client puts a signed URL at the root of the host, whatever its prefix.
    return [whole, inside("/", contents.ROUTES)]
