"""Routes whose answer stays the same for as long as the server runs."""

import hashlib

from litestar import route
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.api.bodies import Incoming
from app.api.replies import Reply


def document(path: str, body: bytes, kind: str) -> BaseRouteHandler:
    tag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
    # A cache asks each time, so that it never shows an earlier release's prices or scripts.
    headers = {"content-type": kind, "etag": tag, "cache-control": "no-cache"}
    whole, unchanged = Reply(200, body, headers), Reply(304, b"", headers)

    @route(path, http_method=["GET", "HEAD"])
    async def serve(request: Incoming) -> ASGIApp:
        return unchanged if tag in request.headers.get("if-none-match", "") else whole

    return serve
