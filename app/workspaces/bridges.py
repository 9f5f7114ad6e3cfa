"""Paths that lead to servers inside a workspace, and the preview names that share them."""

import asyncio
import re
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import Connection, delete, insert, select, update

from app.sandbox.mux import splice
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import bridges
from app.workspaces import guest_replies
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import InvalidError, MissingError
from tollbox.contract.workspaces import MAX_BRIDGES, WantedBridge

OWN_ROUTES = frozenset(
    {"", "exec", "fs", "browse", "shell", "mcp", "bridges", "previews", "status", "restart"}
    | {"installs", "snapshots", "health", "llms.txt", "static", "favicon.ico"}
)
_SEGMENTS = r"(?:/(?!\.\.?(?:/|$))[\w.~@-]+)"
_TARGET = rf"(?:(?:http|ws)://)?(?:127\.0\.0\.1|localhost|0\.0\.0\.0|\[::1\])(?::(\d{{1,5}}))?({_SEGMENTS}*/?)"


class Bridge(Struct, frozen=True):
    workspace: str
    path: str
    target: str
    preview: str | None
    keeps_prefix: bool

    @property
    def port(self) -> int:
        return urlsplit(self.target).port or 80

    @property
    def target_path(self) -> str:
        return urlsplit(self.target).path.rstrip("/")


def plain_path(path: str) -> str:
    return f"/{path.strip().strip('/')}"


def _checked(workspace_id: str, wanted: WantedBridge) -> Bridge:
    path, target = plain_path(wanted.path), wanted.target
    if path.split("/")[1].lower() in OWN_ROUTES:
        own = ", ".join(f"/{name}" for name in sorted(OWN_ROUTES))
        raise InvalidError("invalid_request", f"path must not be one of our own routes: {own}.")
    if not re.fullmatch(f"{_SEGMENTS}+", path, re.ASCII):
        raise InvalidError("invalid_request", "path may have letters, digits, / and ._~@- only.")
    found = re.fullmatch(_TARGET, target.strip(), re.ASCII | re.IGNORECASE)
    if found is None or not 0 < int(found[1] or 80) < 65536:
        message = "target must be a port inside the workspace, such as http://127.0.0.1:8000/app."
        raise InvalidError("invalid_request", message)
    target = f"http://127.0.0.1:{int(found[1] or 80)}{found[2]}"
    bridge = Bridge(workspace_id, path, target, _new_preview(), wanted.keep_prefix)
    if bridge.keeps_prefix and bridge.target_path:
        raise InvalidError("invalid_request", "keepPrefix needs a target without a path.")
    return bridge


def _new_preview() -> str:
    return secrets.token_hex(16)  # It may become a host name, so it has one letter case.


class Bridges:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Only the replica that keeps a workspace serves its bridges, or changes them.
        self._open: dict[asyncio.Timeout, tuple[Bridge, bool]] = {}

    async def of(self, workspace_id: str) -> list[Bridge]:
        query = select(bridges).where(bridges.c.workspace == workspace_id).order_by(bridges.c.path)
        return [Bridge(*row) for row in await self._database.rows(query)]

    async def match(self, workspace_id: str, path: str) -> Bridge | None:
        """The bridge whose path is the longest prefix of `path`."""
        over = [
            each for each in await self.of(workspace_id) if f"{path}/".startswith(f"{each.path}/")
        ]
        return max(over, key=lambda each: len(each.path), default=None)

    async def by_preview(self, preview: str) -> Bridge:
        found = await self._database.rows(select(bridges).where(bridges.c.preview == preview))
        if not found:
            raise MissingError("not_found", "There is no such preview; it may have been revoked.")
        return Bridge(*found[0])

    async def put(self, workspace_id: str, wanted: Sequence[WantedBridge], *, only: bool) -> None:
        """A bridge keeps its preview for as long as it keeps its target."""
        new = {each.path: each for each in (_checked(workspace_id, one) for one in wanted)}
        ours = bridges.c.workspace == workspace_id

        def save(connection: Connection) -> None:
            lock_for_transaction(connection, workspace_id)
            old = {
                row.path: Bridge(*row) for row in connection.execute(select(bridges).where(ours))
            }
            final = new if only else old | new
            if len(final) > MAX_BRIDGES:
                raise InvalidError(
                    "invalid_request", f"A workspace has {MAX_BRIDGES} bridges at most."
                )
            connection.execute(delete(bridges).where(ours))
            for path, bridge in final.items():
                is_same = path in old and old[path].target == bridge.target
                row = replace(bridge, preview=old[path].preview) if is_same else bridge
                connection.execute(insert(bridges).values(astuple(row)))

        await self._database.write(save)
        await self._close_outdated(workspace_id)

    async def remove(self, workspace_id: str, path: str) -> None:
        this = (bridges.c.workspace == workspace_id, bridges.c.path == path)
        if not await self._database.change(delete(bridges).where(*this)):
            raise _no_such_bridge(path)
        await self._close_outdated(workspace_id)

    async def share(self, workspace_id: str, path: str, *, shared: bool) -> None:
        """Gives a bridge a new preview, or none. Its previous preview stops working."""
        this = update(bridges).where(bridges.c.workspace == workspace_id, bridges.c.path == path)
        if not await self._database.change(this, preview=_new_preview() if shared else None):
            raise _no_such_bridge(path)
        await self._close_outdated(workspace_id)

    @asynccontextmanager
    async def until_revoked(self, bridge: Bridge, *, as_preview: bool) -> AsyncIterator[None]:
        """Interrupts its block with TimeoutError once the bridge, or its preview, is no more."""
        async with asyncio.timeout(None) as connection:
            self._open[connection] = bridge, as_preview
            try:
                await self._close_outdated(bridge.workspace)  # It may have gone since it was found.
                yield
            finally:
                self._open.pop(connection, None)

    async def _close_outdated(self, workspace_id: str) -> None:
        # Listed first: a connection that opens meanwhile may be to a bridge that the query misses.
        ours = [item for item in self._open.items() if item[1][0].workspace == workspace_id]
        current = {(each.path, each.target): each.preview for each in await self.of(workspace_id)}
        for connection, (bridge, as_preview) in ours:
            key = bridge.path, bridge.target
            is_gone = key not in current or (as_preview and current[key] != bridge.preview)
            if is_gone and connection in self._open:
                del self._open[connection]
                connection.reschedule(0)


def _no_such_bridge(path: str) -> MissingError:
    return MissingError("not_found", f"There is no bridge at {path}.", path=path)


@asynccontextmanager
async def dial(workspace: Workspace, port: int) -> AsyncIterator[socket.socket]:
    """A socket whose other end the guest has connected to a port inside the box."""
    async with workspace.channel("connect", lasting=True, port=port) as channel:
        await guest_replies.head(channel, guest_replies.Done, f"Port {port}")
        ours, theirs = socket.socketpair()
        splicing = asyncio.create_task(splice(channel, *await asyncio.open_connection(sock=ours)))
        try:
            with theirs:
                yield theirs
        finally:
            splicing.cancel()
