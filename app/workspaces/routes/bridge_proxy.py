"""Proxies a request over a bridge, and filters the headers of the request and its response."""

import re
from typing import Any

from msgspec import Struct

from app.web import replies
from app.workspaces.bridges import Bridge, dial
from app.workspaces.routes.context import INERT, SANDBOXED
from app.workspaces.routes.proxy import BadGatewayError, Headers, ProxyRequest, forward, query_of
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import ConflictError, InvalidError

_KEPT_OUT = re.compile(
    rb"payment-signature|x-payment|x-tollbox-.*|fly-.*|referer|proxy-.*|x-forwarded-prefix"
)
# These would speak for our whole domain, or to the proxy in front of us.
_KEPT_IN = re.compile(
    rb"strict-transport-security|alt-svc|clear-site-data|service-worker-allowed|nel|report-to"
    rb"|reporting-endpoints|referrer-policy|fly-.*|x-accel-.*|x-sendfile|proxy-.*"
)
_COOKIE_SCOPE = re.compile(rb";\s*(?:domain|path)\s*=[^;]*", re.IGNORECASE)
_CLIMBS = re.compile(rb"(?:/|\\|%2f|%5c)(?:\.|%2e){2}(?:/|\\|%2f|%5c|$)", re.IGNORECASE)
# Without an origin, a page's requests to its own server count as foreign.
_OWN_PAGE = [
    (b"access-control-allow-origin", b"null"),
    (b"access-control-allow-credentials", b"true"),
]


def _preflight(scope: Any) -> Headers | None:
    """The answer to such a page's CORS preflight, which its server has no reason to expect."""
    asked = dict(scope["headers"])
    method = asked.get(b"access-control-request-method")
    if scope.get("method") != "OPTIONS" or asked.get(b"origin") != b"null" or not method:
        return None
    headers = asked.get(b"access-control-request-headers", b"")
    return [
        *_OWN_PAGE,
        (b"access-control-allow-methods", method),
        (b"access-control-allow-headers", headers),
    ]


class BridgeProxy(Struct, frozen=True):
    workspace: Workspace
    bridge: Bridge
    prefix: str | None
    """The public path that stands for the target's. None on a host name of its own."""
    rest: bytes
    inner_path: str
    """What `prefix` becomes for the server."""
    is_preview: bool

    @property
    def _inner(self) -> bytes:
        return self.inner_path.encode()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if _CLIMBS.search(self.rest):
            raise InvalidError("invalid_request", "A bridged path must not contain '..'.")
        if self.prefix is not None and (allowed := _preflight(scope)):
            await send({"type": "http.response.start", "status": 204, "headers": allowed})
            return await replies.write(send, b"", more=False)
        inner = b"" if self.prefix is None else self._inner
        host = b"127.0.0.1:%d" % self.bridge.port
        headers = [
            # Dev servers accept only their own origin; we have checked it by now.
            (name, b"http://" + host if name == b"origin" else value)
            for name, value in scope["headers"]
            if not _KEPT_OUT.fullmatch(name) and not value.lower().startswith(b"bearer tb_")
        ]
        # Never a bridge's own prefix, which holds the workspace's secret.
        if self.is_preview and self.prefix and not inner:
            headers.append((b"x-forwarded-prefix", self.prefix.encode()))
        target = (inner + self.rest or b"/") + query_of(scope)
        request = ProxyRequest(target, host, headers, self._filter, self.workspace.touch)
        try:
            async with dial(self.workspace, self.bridge.port) as sock:
                await forward(scope, receive, send, sock, request)
        except ConflictError as error:
            raise BadGatewayError(error.code, error.message) from None
        return None

    def _filter(self, headers: Headers) -> Headers:
        kept = [
            (name, self._rewrite(name, value))
            for name, value in headers
            if not _KEPT_IN.fullmatch(name) and name not in dict(_OWN_PAGE)
        ]
        policy = SANDBOXED if self.prefix is not None else f"{SANDBOXED} allow-same-origin"
        if not self.is_preview:
            # The server's own policy could have the browser report the secret URL to anyone.
            kept = [each for each in kept if not each[0].startswith(b"content-security-policy")]
            policy = INERT
        exposed = (b"access-control-expose-headers", b", ".join(dict(kept)))
        cors = [*_OWN_PAGE, exposed] if self.prefix is not None else []
        return [*kept, *cors, (b"content-security-policy", policy.encode())]

    def _rewrite(self, name: bytes, value: bytes) -> bytes:
        if name == b"set-cookie":
            return _COOKIE_SCOPE.sub(b"", value) + b"; Path=" + (self.prefix or "/").encode()
        if name != b"location":
            return value
        own = rb"^http://(?:127\.0\.0\.1|localhost):%d(?=/|$)" % self.bridge.port
        value, inner = re.sub(own, b"", value) or b"/", self._inner
        if self.prefix is None or (value + b"/").startswith(f"{self.prefix}/".encode()):
            return value
        if re.match(rb"%s(?:/(?!/)|\?|$)" % re.escape(inner), value):
            return self.prefix.encode() + value[len(inner) :]
        return value
