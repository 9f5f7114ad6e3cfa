"""Builds a Litestar application, and gives every request an id, a log line and our headers."""

import functools
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from litestar import Litestar, Response
from litestar.config.cors import CORSConfig
from litestar.exceptions import MethodNotAllowedException, NotFoundException
from litestar.types import ASGIApp
from msgspec import Struct

from app.telemetry import REQUESTS
from app.web.bodies import Incoming, give_back_room
from app.web.frame.rendering import SHARED_TEMPLATES, Pages
from app.web.replies import JSON, handle_error

log = structlog.get_logger()

# Stock clients send Access-Control-Expose-Headers as a request header, so any header is allowed.
OPEN_TO_ALL = CORSConfig(
    expose_headers=[
        *("PAYMENT-REQUIRED", "PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE"),
        *("Retry-After", "X-Request-Id"),
    ]
)
_SECURITY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"referrer-policy", b"no-referrer")]
_NO_STORE = (b"cache-control", b"no-store")
_PROBED = {"/health", "/health.json", "/ready", "/metrics"}
_ERROR_PAGES = Pages(SHARED_TEMPLATES, {})
_counter = functools.cache(REQUESTS.labels)


class ServedApp(Struct, frozen=True):
    """What a listener serves."""

    application: Any
    drain: Callable[[], Awaitable[None]]
    """Finishes the work in progress, before the listener closes."""


def _is_browsing(request: Incoming) -> bool:
    if request.method != "GET" or request.accept.best_match([JSON, "text/html"]) != "text/html":
        return False
    # Some HTTP libraries, such as Java's, prefer HTML unless told otherwise, but never XHTML.
    return "xhtml" in request.headers["accept"] or not request.scope["path"].startswith("/api/")


def _handle_error(request: Incoming, error: Exception) -> Response[Any]:
    if isinstance(error, NotFoundException | MethodNotAllowedException) and _is_browsing(request):
        return _ERROR_PAGES.render_error(request, error)
    return handle_error(request, error)


def application(routes: list[Any], **options: Any) -> Litestar:
    return Litestar(
        routes,
        exception_handlers={Exception: _handle_error},
        logging_config=None,
        openapi_config=None,
        **options,
    )


class RequestMiddleware:
    def __init__(self, inner: ASGIApp) -> None:
        self._inner = inner

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self._inner(scope, receive, send)
        request_id, started, status = f"{random.getrandbits(64):016x}", time.perf_counter(), 0

        async def add_headers(message: Any) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], list(message["headers"])
                if b"cache-control" not in dict(headers):
                    headers.append(_NO_STORE)
                message["headers"] = [
                    *headers,
                    *_SECURITY_HEADERS,
                    (b"x-request-id", request_id.encode()),
                ]
            await send(message)

        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            return await self._inner(scope, receive, add_headers)
        finally:
            give_back_room(scope)
            # The route's pattern, never its path, which may hold a workspace's secret.
            route = scope.get("path_template", "other")
            _counter(route, status).inc()
            if route not in _PROBED and not scope.get("quoted"):
                elapsed = round((time.perf_counter() - started) * 1000, 2)
                log.info("request", method=scope["method"], route=route, status=status, ms=elapsed)
