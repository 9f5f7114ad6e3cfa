"""Modes, owners and attributes of files anywhere in a workspace's box, and their changes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from msgspec import Meta, Struct

from app.sandbox.mux import Channel, ClosedError
from app.workspaces import guest_replies
from app.workspaces.filesystem import Size
from app.workspaces.guest.files import LONGEST_LISTING
from app.workspaces.workspace import Workspace


class Details(Struct):
    path: str
    mode: Annotated[int, Meta(ge=0, lt=2**16)]
    size: Size
    modified: Annotated[float, Meta(ge=-(2**33), le=2**35)]
    is_own: bool
    target: str | None
    """Where it leads, if it is a link."""
    attributes: dict[str, str]


class Change(Struct):
    kind: Literal["create", "write", "chmod", "remove", "rename"] | None = None
    path: str = ""
    details: Details | None = None


async def describe(workspace: Workspace, path: str, depth: int = 0) -> list[Details]:
    """The path itself or, with a `depth`, what is that far below it."""
    async with workspace.channel("describe", path=path, depth=depth) as channel:
        await guest_replies.head(channel, guest_replies.Done, path)
        found = guest_replies.decode(
            await guest_replies.rest(channel, LONGEST_LISTING), list[Details]
        )
        if not (found or depth):
            raise ClosedError
        return found


class Watcher:
    def __init__(self, channel: Channel, path: str) -> None:
        self._channel, self.path = channel, path

    async def changes(self, seconds: float) -> list[Change]:
        """Since the last call. It waits that long for the first."""
        found: list[Change] = []
        room = LONGEST_LISTING
        await self._channel.send(b"%f" % seconds)
        while (room := room - len(message := await self._channel.receive())) > 0:
            if not (change := guest_replies.result(message, Change, self.path)).kind:
                return found
            found.append(change)
        raise ClosedError


@asynccontextmanager
async def watch(workspace: Workspace, path: str, recursive: bool) -> AsyncIterator[Watcher]:
    async with workspace.channel("observe", path=path, recursive=recursive) as channel:
        await guest_replies.head(channel, guest_replies.Done, path)
        yield Watcher(channel, path)
