"""Routes whose answer is the same for everyone, and seldom or never changes."""

import functools
import hashlib
from collections.abc import Callable

from litestar import route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.web.bodies import Incoming
from app.web.operations import Operation
from app.web.replies import Reply


def document(
    path: str, body: bytes | Callable[[], bytes], kind: str, operation: Operation | None = None
) -> BaseRouteHandler:
    @functools.lru_cache(1)
    def replies(content: bytes) -> tuple[str, Reply, Reply]:
        tag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        # A cache asks each time, so that it never shows an earlier release's prices or scripts.
        headers = {"content-type": kind, "etag": tag, "cache-control": "no-cache"}
        return tag, Reply(200, content, headers), Reply(304, b"", headers)

    @route(path, http_method=["GET", "HEAD"], operation=operation)
    async def serve(request: Incoming) -> ASGIApp:
        tag, whole, unchanged = replies(body() if callable(body) else body)
        return unchanged if tag in request.headers.get("if-none-match", "") else whole

    return serve
