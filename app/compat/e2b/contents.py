"""/files: the bytes of a file, both ways."""

import posixpath
import zlib
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import TypeAlias

import multipart
from litestar import get, post
from litestar.types import ASGIApp, Receive, Scope, Send

from app.compat.e2b.files import METADATA, absolute
from app.compat.e2b.running import Running
from app.compat.e2b.wire import Json
from app.sandbox.mux import CHUNK, ClosedError
from app.web import delivery, replies
from app.web.bodies import Incoming, chunks
from app.web.injection import Given
from app.workspaces import filesystem
from app.workspaces.routes.context import INERT
from tollbox.contract.errors import InvalidError

_HEADERS = {"content-type": "application/octet-stream", "content-security-policy": INERT}
_MOST_FILES, _MOST_METADATA = 1000, 512

_Part: TypeAlias = multipart.MultipartSegment | bytes | None
"""A file's start, some of its bytes, or its end."""


@get("/files")
async def read(request: Incoming, running: Given[Running]) -> ASGIApp:
    path = absolute(request.query_params.get("path", ""))

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as stack:
            reading = filesystem.read(running.workspace, path, "download", anywhere=True)
            facts, channel = await stack.enter_async_context(reading)
            if facts.is_folder:
                raise InvalidError("invalid_request", f"{path} is a folder.")
            stack.callback(replies.on_disconnect(receive, channel.__exit__).cancel)
            await replies.start(send, 200, _HEADERS)
            try:
                async for chunk in channel:
                    await replies.write(send, chunk)
            except ClosedError:
                return await delivery.break_off(scope)
            return await replies.write(send, b"", more=False)

    return serve


async def _unzipped(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unzipping = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        async for chunk in body:
            yield unzipping.decompress(chunk, CHUNK)
            while more := unzipping.decompress(unzipping.unconsumed_tail, CHUNK):
                yield more
            if unzipping.unused_data:
                raise zlib.error
        if not unzipping.eof:
            raise zlib.error
    except zlib.error:
        raise InvalidError("invalid_request", "The body is not one whole gzip stream.") from None


async def _parts(body: AsyncIterator[bytes], boundary: str) -> AsyncIterator[_Part]:
    try:
        with multipart.PushMultipartParser(boundary, max_segment_count=_MOST_FILES) as parser:
            async for chunk in body:
                for part in parser.parse(chunk) if chunk else ():
                    yield bytes(part) if isinstance(part, bytearray) else part
    except multipart.MultipartError as error:
        raise InvalidError("invalid_request", f"The form cannot be read: {error}.") from None


async def _until_end(parts: AsyncIterator[_Part]) -> AsyncIterator[bytes]:
    while isinstance(part := await anext(parts, None), bytes):
        yield part


@post("/files", status_code=200)
async def write(request: Incoming, running: Given[Running]) -> list[Json]:
    workspace, named, headers = running.workspace, request.query_params.get("path"), request.headers
    metadata = {it[11:]: headers[it] for it in headers if it.startswith("x-metadata-")}
    if sum(len(name + value) + 16 for name, value in metadata.items()) > _MOST_METADATA:
        raise InvalidError("invalid_request", f"A file's metadata may take {_MOST_METADATA} bytes.")

    async def save(path: str | None, content: AsyncIterator[bytes]) -> Json:
        if not path:
            raise InvalidError("invalid_request", "The file has no path.")
        await filesystem.write(workspace, path := absolute(path), content, anywhere=True)
        await filesystem.change(workspace, "set_attributes", path, prefix=METADATA, values=metadata)
        return {
            "name": posixpath.basename(path),
            "type": "file",
            "path": path,
            "metadata": metadata,
        }

    body = chunks(request, 2 * workspace.tier.lasting_disk)
    body = _unzipped(body) if headers.get("content-encoding") == "gzip" else body
    kind, options = multipart.parse_options_header(headers.get("content-type", ""))
    if kind != "multipart/form-data":
        return [await save(named, body)]
    parts = _parts(body, options.get("boundary", ""))
    return [
        await save(named or part.filename, _until_end(parts))
        async for part in parts
        if isinstance(part, multipart.MultipartSegment) and part.name == "file"
    ]


ROUTES = [read, write]
