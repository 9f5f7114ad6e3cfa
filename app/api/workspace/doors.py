"""Finds the workspace that a request is for, and checks that a web page is not behind it."""

import asyncio
import socket
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from litestar.types import ASGIApp

from app.api import replies
from app.api.workspace.crossing import Crossing
from app.api.workspace.place import Place
from app.api.workspace.proxy import Headers, Passage, forward, query_of
from app.refusals import ForbiddenError, MissingError, RefusalError, UnavailableError
from app.store.replica import Replica
from app.workspaces.bridges import OWN_ROUTES, Bridge, Bridges
from app.workspaces.estate import Estate
from app.workspaces.registry import Record

_FORWARDED = b"x-tollbox-forwarded"
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_POLICY_VIOLATION = 1008


def _header(scope: Any, name: bytes) -> str:
    return str(dict(scope["headers"]).get(name, b"").decode("latin-1").lower())


def _host_name(host: str) -> str:
    return host if host.endswith("]") else host.rpartition(":")[0] or host


class Previews:
    """Where a bridge can be shared: under /p/, or on a host name of its own."""

    def __init__(self, url: str, domain: str | None) -> None:
        self._url, self.domain = url, domain

    def url(self, bridge: Bridge) -> str | None:
        if bridge.preview is None or self.domain is None:
            return bridge.preview and f"{self._url}/p/{bridge.preview}/"
        ours = urlsplit(self._url)
        port = f":{ours.port}" if ours.port else ""
        return f"{ours.scheme}://{bridge.preview}.{self.domain}{port}{bridge.target_path}/"

    def named_by(self, host: str) -> str | None:
        label, _, domain = host.partition(".")
        return label if len(label) == 32 and _host_name(domain) == self.domain else None


class Door(ABC):
    def __init__(
        self, routes: ASGIApp, estate: Estate, bridges: Bridges, previews: Previews
    ) -> None:
        self._routes, self._estate, self._bridges, self._previews = (
            routes,
            estate,
            bridges,
            previews,
        )

    @abstractmethod
    async def _choose(self, scope: Any) -> Any:
        """The ASGI application that answers. Raises RefusalError."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        has_answered = False

        async def noting(message: Any) -> None:
            nonlocal has_answered
            has_answered = True
            await send(message)

        try:
            await (await self._choose(scope))(scope, receive, noting)
        except Exception as error:
            reply = replies.refuse(error)
            if scope["type"] == "http" and not has_answered:
                await reply(scope, receive, send)
            elif scope["type"] == "websocket":
                with suppress(RuntimeError, OSError):
                    await send({"type": "websocket.close", "code": _POLICY_VIOLATION})

    async def _enter(self, scope: Any, record: Record, base: str, url: str) -> Any:
        raw: bytes = scope["raw_path"][len(base) :]
        path, workspace = raw.decode("latin-1"), self._estate.workspace(record)
        if path.removeprefix("/").partition("/")[0] in OWN_ROUTES:
            _check_same_origin(scope, url)
            scope["place"] = Place(record, workspace, base, url)
            scope["path"], scope["raw_path"] = unquote(path) or "/", raw or b"/"
            return self._routes
        if (bridge := await self._bridges.match(record.id, path)) is None:
            raise MissingError("not_found", "There is no such route or bridge; see llms.txt.")
        scope["path_template"], rest = "bridge", raw[len(bridge.path) :]
        is_page = _header(scope, b"sec-fetch-dest") == "document" and scope.get("method") == "GET"
        # Here a page could read the secret URL or, on loopback, would be refused its own requests.
        if is_page and (there := self._previews.url(bridge)):
            location = there + (rest.removeprefix(b"/") + query_of(scope)).decode("latin-1")
            return replies.Reply(307, b"{}", {"location": location})
        return Crossing(workspace, bridge, base + bridge.path, rest)

    def _preview(self, scope: Any, record: Record, bridge: Bridge, prefix: str | None) -> Crossing:
        scope["path_template"], workspace = "preview", self._estate.workspace(record)
        # Waking would spend its owner's time, and would not bring its server back.
        if not workspace.is_running:
            raise UnavailableError("workspace_stopped", "This preview's workspace is stopped.")
        return Crossing(workspace, bridge, prefix, scope["raw_path"][len(prefix or "") :])


def _check_same_origin(scope: Any, url: str) -> None:
    origin = _header(scope, b"origin")
    ours = (_header(scope, b"host"), urlsplit(url).netloc.lower())
    if origin and origin.partition("://")[2] not in ours:
        raise _foreign_page()


def _unstamped(headers: Headers) -> Headers:
    """Without what our own edge is about to add again."""
    stamps = (b"x-request-id", b"x-content-type-options", b"referrer-policy")
    return [each for each in headers if each[0] not in stamps]


def _foreign_page() -> RefusalError:
    return ForbiddenError("foreign_origin", "A page from another origin may not use this route.")


class LocalDoor(Door):
    """One workspace at the root of a loopback port, where anything on the machine can knock."""

    def __init__(self, record: Record, url: str, *parts: Any) -> None:
        super().__init__(*parts)
        self._record, self._url = record, url

    async def _choose(self, scope: Any) -> Any:
        if scope["type"] == "lifespan":
            return self._routes
        host = _header(scope, b"host")
        if preview := self._previews.named_by(host):
            return self._preview(scope, self._record, await self._bridges.by_preview(preview), None)
        # A page whose own name resolves to this machine would pass for the same origin.
        if _host_name(host) not in _LOOPBACK:
            raise ForbiddenError("foreign_host", "Use localhost or 127.0.0.1 as the host.")
        _check_same_origin(scope, self._url)
        return await self._enter(scope, self._record, "", self._url)


class ServiceDoor(Door):
    """Workspaces under /w/SECRET and previews, in front of the rest of the service."""

    def __init__(self, service: ASGIApp, replica: Replica, url: str, *parts: Any) -> None:
        super().__init__(*parts)
        self._service, self._replica, self._url = service, replica, url

    async def _choose(self, scope: Any) -> Any:
        if scope["type"] == "lifespan":
            return self._service
        kind, secret = "", ""
        if scope["raw_path"].startswith((b"/w/", b"/p/")):
            kind, secret = scope["raw_path"].decode("latin-1").split("/")[1:3]
        named = self._previews.domain and self._previews.named_by(_header(scope, b"host"))
        if named or kind == "p":
            bridge = await self._bridges.by_preview(named or secret)
            record = await self._estate.registry.get(bridge.workspace)
            prefix = None if named else f"/p/{secret}"
            return await self._elsewhere(scope, record) or self._preview(
                scope, record, bridge, prefix
            )
        if kind == "w":
            record, base = await self._estate.registry.by_token(secret), f"/w/{secret}"
            there = await self._elsewhere(scope, record)
            return there or await self._enter(scope, record, base, self._url + base)
        origin = _header(scope, b"origin")
        if origin and (origin == "null" or self._previews.named_by(origin.partition("://")[2])):
            raise _foreign_page()
        return self._service

    async def _elsewhere(self, scope: Any, record: Record) -> Any:
        """What takes the request to the replica that has the workspace, unless this one has."""
        if record.node == self._estate.node:
            return None
        scope["path_template"] = "forwarded"
        down = UnavailableError("replica_down", "The machine that keeps this workspace is away.")
        url = None if _header(scope, _FORWARDED) else await self._replica.url_of(record.node)
        if url is None:
            raise down

        async def pass_on(scope: Any, receive: Any, send: Any) -> None:
            address = (urlsplit(url).hostname, urlsplit(url).port or 80)
            try:
                sock = await asyncio.to_thread(socket.create_connection, address, 5)
            except OSError:
                raise down from None
            headers = [*scope["headers"], (_FORWARDED, b"1")]
            target, host = scope["raw_path"] + query_of(scope), _header(scope, b"host").encode()
            passage = Passage(target, host, headers, _unstamped)
            with sock:
                await forward(scope, receive, send, sock, passage)

        return pass_on
