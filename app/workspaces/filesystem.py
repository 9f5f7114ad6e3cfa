"""A workspace's files. Every path is opened inside the box, never here.

With `anywhere`, a path need not be below /sandbox.
"""

import hashlib
import posixpath
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from app.sandbox.mux import Channel, ClosedError
from app.sandbox.program import MAX_PATH_BYTES
from app.units import MIB
from app.workspaces import guest_replies
from app.workspaces.guest.files import LONGEST_LISTING
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import ConflictError, InvalidError, MissingError, TooLargeError

ROOT = "/sandbox"

Size = Annotated[int, Meta(ge=0)]


class Facts(Struct):
    is_folder: bool
    size: Size
    modified: Annotated[float, Meta(ge=-(2**33), le=2**35)]
    version: Annotated[str, Meta(pattern=r"\A[0-9a-f-]{0,80}\Z")] = ""
    """Changes whenever the file does."""
    count: Size = 0
    """All the entries of a folder that is listed, which may be more than one listing holds."""


class Entry(Struct, omit_defaults=True):
    # Pages make URLs of these, and a forged ".." would lead from /fs to our other routes.
    name: Annotated[str, Meta(pattern=r"\A(?!\.\.?\Z)[^/]+\Z")]
    type: Literal["file", "directory"]
    size: Size | None = None
    link: bool = False


class _Written(Struct):
    size: Size


def absolute(path: str) -> str:
    """`path` is relative to /sandbox, or absolute."""
    if "\0" in path or len(path.encode(errors="replace")) > MAX_PATH_BYTES:
        raise InvalidError(
            "invalid_request", f"A path has no NUL, and {MAX_PATH_BYTES} bytes at most."
        )
    whole = posixpath.normpath(posixpath.join(ROOT, path))
    if whole != ROOT and not whole.startswith(f"{ROOT}/"):
        raise MissingError("outside_workspace", f"{whole} is outside {ROOT}.", path=whole)
    return whole


def _check_not_root(path: str) -> None:
    if path == ROOT:
        raise InvalidError("invalid_request", f"Name something below {ROOT}.", path=path)


@asynccontextmanager
async def read(
    workspace: Workspace,
    path: str,
    form: Literal["facts", "content", "download"],
    *,
    in_part: bool = False,
    offset: int = 0,
    anywhere: bool = False,
) -> AsyncIterator[tuple[Facts, Channel]]:
    """The channel carries a file's bytes, or a folder's `entries` or, as a download, its zip.

    A file that is read `in_part` sends nothing until `ask_for` says which bytes. A listing
    leaves out the first `offset` entries.
    """
    request = {"path": path, "form": form, "in_part": in_part, "offset": offset}
    async with workspace.channel("read", lasting=False, anywhere=anywhere, **request) as channel:
        yield await guest_replies.head(channel, Facts, path), channel


async def read_whole(workspace: Workspace, path: str, most: int) -> bytes:
    """A whole file of at most `most` bytes."""
    async with read(workspace, path, "content") as (facts, channel):
        check_is_file(path, facts)
        if facts.size > most:
            raise TooLargeError("too_large", f"{path} is over {most // MIB} MiB.")
        return bytes(await guest_replies.rest(channel, most))


def check_is_file(path: str, facts: Facts) -> None:
    if facts.is_folder:
        raise ConflictError("is_a_folder", f"{path} is a folder, not a file.")


async def ask_for(channel: Channel, part: range) -> None:
    await channel.tell(start=part.start, stop=part.stop)


async def entries(channel: Channel) -> list[Entry]:
    return guest_replies.decode(await guest_replies.rest(channel, LONGEST_LISTING), list[Entry])


def rest_of_listing(facts: Facts, end: int) -> dict[str, int | bool]:
    """The fields that tell of more entries, for a listing that stops before the one at `end`."""
    return {"hasMore": True, "nextOffset": end, "total": facts.count} if end < facts.count else {}


async def write(
    workspace: Workspace,
    path: str,
    content: AsyncIterable[bytes],
    *,
    append: bool = False,
    mode: int | None = None,
    expected: str | None = None,
    in_place_of: bytes | None = None,
    anywhere: bool = False,
) -> int:
    """Returns the file's new size. `expected` is the version that it must have: "" for none.

    `in_place_of` is what the file must start with. What follows that is kept.
    """
    _check_not_root(path)
    request: dict[str, object] = {
        "path": path,
        "append": append,
        "mode": mode,
        "expected": expected,
        "anywhere": anywhere,
    }
    if in_place_of is not None:
        request["beginning"] = len(in_place_of), hashlib.sha256(in_place_of).hexdigest()
    async with workspace.channel("write", lasting=False, **request) as channel:
        with suppress(ClosedError):  # If it has given up, its reply says why.
            async for chunk in content:
                await channel.send(chunk)
            channel.end()
        return (await guest_replies.head(channel, _Written, path)).size


async def change(workspace: Workspace, do: str, path: str, **request: Any) -> None:
    async with workspace.channel(do, path=path, **request) as channel:
        await guest_replies.head(channel, guest_replies.Done, path)


async def make_folder(workspace: Workspace, path: str, *, anywhere: bool = False) -> None:
    await change(workspace, "make_folder", path, anywhere=anywhere)


async def move(workspace: Workspace, path: str, target: str, *, anywhere: bool = False) -> None:
    _check_not_root(path)
    _check_not_root(target)
    await change(workspace, "move", path, target=target, anywhere=anywhere)


async def remove(
    workspace: Workspace,
    path: str,
    *,
    recursive: bool,
    expected: str | None = None,
    anywhere: bool = False,
) -> None:
    _check_not_root(path)
    await change(
        workspace, "remove", path, recursive=recursive, expected=expected, anywhere=anywhere
    )
