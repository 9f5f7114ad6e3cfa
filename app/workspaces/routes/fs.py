"""/fs: a workspace's files, streamed."""

import mimetypes
import posixpath
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import msgspec
from litestar import Response, Router, delete, post, put, route
from litestar.types import ASGIApp, Receive, Scope, Send

from app.sandbox.mux import Channel, ClosedError
from app.units import MIB
from app.web import replies
from app.web.bodies import Incoming, chunks
from app.workspaces import filesystem
from app.workspaces.guest.paths import as_text
from app.workspaces.routes import conditions
from app.workspaces.routes.context import INERT, ThisWorkspace, context_of
from app.workspaces.routes.error_pages import page_for_browsers
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import InvalidError, MissingError, TooLargeError
from tollbox.contract.workspaces import FileChange

_PATHS = ["/fs", "/fs/{path:path}"]


def path_of(request: Incoming) -> str:
    path = str(request.path_params.get("path", ""))
    if "\ufffd" in path:  # The server has put this for each byte that is not UTF-8.
        raw = unquote_to_bytes(request.scope["raw_path"])
        path = as_text(re.split(rb"/(?:fs|browse)/", raw, maxsplit=1)[-1])
    return filesystem.absolute(path.lstrip("/"))


def offset_of(request: Incoming) -> int:
    if not re.fullmatch("[0-9]{1,9}", given := request.query_params.get("offset", "0")):
        raise InvalidError("invalid_request", "offset must be the nextOffset of a listing.")
    return int(given)


def media_kind(path: str) -> str | None:
    kind = (mimetypes.guess_type(path)[0] or "").partition("/")[0]
    return kind if kind in ("image", "audio", "video") else None


def _to_page(request: Incoming) -> ASGIApp:
    there = (
        f"{context_of(request).base}/browse{quote(path_of(request).removeprefix(filesystem.ROOT))}"
    )
    return replies.Reply(303, b"{}", {"location": there})


def _flag(request: Incoming, name: str) -> bool:
    return request.query_params.get(name, "").lower() in ("1", "true")


def _attachment(name: str) -> str:
    plain = re.sub(r"[^\w .()+-]", "_", name, flags=re.ASCII)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name)}"
    return f'attachment; filename="{plain}"{exact}'


def _headers(path: str, facts: filesystem.Facts, *, download: bool) -> dict[str, str]:
    name = posixpath.basename(path)
    headers = {
        "x-file-type": "directory" if facts.is_folder else "file",
        "x-path": re.sub(" $", "%20", quote(path, safe="/ ")),
        "last-modified": conditions.validators(facts)["last-modified"],
        "content-security-policy": INERT,
        # Or another site could load a file as a script or an image.
        "cross-origin-resource-policy": "same-origin",
    }
    if download:
        headers["content-disposition"] = _attachment(f"{name}.zip" if facts.is_folder else name)
    if facts.is_folder:
        return headers | {"content-type": "application/zip" if download else replies.JSON}
    kind, packing = mimetypes.guess_type(f"/{name}")
    kind = kind if kind and not packing else "application/octet-stream"
    charset = "; charset=utf-8" if kind.startswith("text/") else ""
    headers |= conditions.validators(facts) | {"accept-ranges": "bytes"}
    return headers | {"content-type": kind + charset, "content-length": str(facts.size)}


async def _stream(channel: Channel, receive: Receive, send: Send) -> None:
    watching = replies.on_disconnect(receive, channel.__exit__)
    try:
        async for chunk in channel:
            await replies.write(send, chunk)
        await replies.write(send, b"", more=False)
    except ClosedError:
        pass  # The client has left, or learns from the broken answer that the workspace stopped.
    finally:
        watching.cancel()


async def _listing(
    request: Incoming, facts: filesystem.Facts, channel: Channel, headers: dict[str, str]
) -> ASGIApp:
    path = path_of(request)
    if request.headers.get("sec-fetch-dest") == "document":
        return _to_page(request)
    entries = await filesystem.entries(channel)
    rest = filesystem.rest_of_listing(facts, offset_of(request) + len(entries))
    listing = {"path": path, "type": "directory", "entries": entries, **rest}
    return replies.Reply(200, msgspec.json.encode(listing), headers)


def _choose_part(
    request: Incoming, facts: filesystem.Facts, headers: dict[str, str]
) -> tuple[int, range]:
    """The status, and the bytes of a file to send. It changes `headers` to suit."""
    if conditions.is_current(request.headers, facts):
        del headers["content-length"]
        return 304, range(0)
    if request.method == "HEAD":
        return 200, range(0)
    if (part := conditions.wanted_part(request.headers, facts)) is None:
        return 200, range(facts.size)
    headers["content-length"] = str(len(part))
    headers["content-range"] = f"bytes {part.start}-{part[-1]}/{facts.size}"
    return 206, part


@route(_PATHS, http_method=["GET", "HEAD"])
async def read(request: Incoming, workspace: ThisWorkspace) -> ASGIApp:
    path, download, is_head = path_of(request), _flag(request, "download"), request.method == "HEAD"
    is_opened = request.headers.get("sec-fetch-dest") == "document" and not download
    if is_opened and media_kind(path) in ("audio", "video"):  # A sandboxed page cannot play it.
        return _to_page(request)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        form: Any = "facts" if is_head else "download" if download else "content"
        in_part = any(name in request.headers for name in (*conditions.CONDITIONS, "range"))
        reading = filesystem.read(workspace, path, form, in_part=in_part, offset=offset_of(request))
        async with reading as (facts, channel):
            status, headers = 200, _headers(path, facts, download=download)
            if facts.is_folder and form == "content":
                reply = await _listing(request, facts, channel, headers)
                return await reply(scope, receive, send)
            if in_part and not facts.is_folder:
                status, part = _choose_part(request, facts, headers)
                await filesystem.ask_for(channel, part)
            await replies.start(send, status, headers)
            return await _stream(channel, receive, send)

    return answer


async def _expected_version(request: Incoming, workspace: Workspace) -> str | None:
    """Checks a change's conditions. The guest checks the version again when it makes the change."""
    if conditions.CONDITIONS.isdisjoint(request.headers):
        return None
    try:
        async with filesystem.read(workspace, path_of(request), "facts") as found:
            facts = found[0]
    except MissingError:
        facts = None
    conditions.is_current(request.headers, facts, writing=True)
    return facts.version if facts else ""


async def _content(request: Incoming, path: str, disk: int) -> AsyncIterator[bytes]:
    try:
        async for chunk in chunks(request, disk):
            yield chunk
    except TooLargeError as error:
        message = f"{path} is larger than the workspace's disk of {disk // MIB} MiB."
        raise TooLargeError(error.code, message, **error.details, path=path) from None


async def _write(request: Incoming, workspace: Workspace, *, append: bool) -> FileChange:
    path = path_of(request)
    # Else a request that forgot its data would empty the file.
    if not {"content-length", "transfer-encoding"} & set(request.headers):
        message = "Send the file's content as the body; Content-Length: 0 writes an empty one."
        raise InvalidError("invalid_request", message, path=path)
    if "content-range" in request.headers:  # Else the part would replace the whole.
        message = "A write takes no Content-Range: send the whole file, or use ?append=1."
        raise InvalidError("invalid_request", message, path=path)
    content = _content(request, path, workspace.tier.lasting_disk)
    expected = await _expected_version(request, workspace)
    size = await filesystem.write(workspace, path, content, append=append, expected=expected)
    return FileChange(success=True, path=path, size=size)


@put(_PATHS)
async def replace(request: Incoming, workspace: ThisWorkspace) -> FileChange:
    if _flag(request, "append") or _flag(request, "mkdir"):
        raise InvalidError("invalid_request", "PUT replaces a file. Use POST to append or mkdir.")
    return await _write(request, workspace, append=False)


@post(_PATHS)
async def add(request: Incoming, workspace: ThisWorkspace) -> Response[FileChange]:
    if target := request.query_params.get("moveTo"):
        await filesystem.move(workspace, path_of(request), target := filesystem.absolute(target))
        return Response(FileChange(success=True, path=target), status_code=200)
    if _flag(request, "mkdir") == _flag(request, "append"):
        raise InvalidError(
            "invalid_request", "POST takes one of ?mkdir=1, ?append=1 and ?moveTo=PATH; PUT writes."
        )
    if _flag(request, "append"):
        return Response(await _write(request, workspace, append=True), status_code=200)
    await filesystem.make_folder(workspace, path := path_of(request))
    return Response(FileChange(success=True, path=path, type="directory"), status_code=201)


@delete(_PATHS, status_code=200)
async def remove(request: Incoming, workspace: ThisWorkspace) -> FileChange:
    path = path_of(request)
    recursive, expected = _flag(request, "recursive"), await _expected_version(request, workspace)
    await filesystem.remove(workspace, path, recursive=recursive, expected=expected)
    return FileChange(success=True, path=path, deleted=True)


ROUTER = Router(
    "/",
    route_handlers=[read, replace, add, remove],
    exception_handlers={Exception: page_for_browsers},
)
