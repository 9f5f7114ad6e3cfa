"""Routes whose answer stays the same for as long as the server runs."""

import hashlib

from litestar import route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.http.bodies import Incoming
from app.http.operations import Operation
from app.http.replies import Reply


def document(
    path: str, body: bytes, kind: str, operation: Operation | None = None
) -> BaseRouteHandler:
    tag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
    # A cache asks each time, so that it never shows an earlier release's prices or scripts.
    headers = {"content-type": kind, "etag": tag, "cache-control": "no-cache"}
    whole, unchanged = Reply(200, body, headers), Reply(304, b"", headers)

    @route(path, http_method=["GET", "HEAD"], operation=operation)
    async def serve(request: Incoming) -> ASGIApp:
        return unchanged if tag in request.headers.get("if-none-match", "") else whole

    return serve
