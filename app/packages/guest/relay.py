"""The registries' address inside a box. Of each request, only a path and a few facts leave it."""

import asyncio
import json
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus

from app.sandbox.mux import Mux

PORT = 3129
NPM_URL = f"http://127.0.0.1:{PORT}/"
PYPI_PATH = "/-/pypi/"
PYPI_URL = f"http://127.0.0.1:{PORT}{PYPI_PATH}"
NPM_SETTINGS = {
    "registry": NPM_URL,
    "replace-registry-host": "always",
    "omit-lockfile-registry-resolved": "true",
    "audit": "false",
    "fund": "false",
    "update-notifier": "false",
}

Advise = Callable[[int, str], None]
"""Takes the client's port, and why the host refused it."""


async def listen(mux: Mux, advise: Advise = lambda *_: None) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            while await answer(await reader.readuntil(b"\r\n\r\n"), writer):
                pass

    async def answer(head: bytes, writer: asyncio.StreamWriter) -> bool:
        """Whether the connection can take another request."""
        first, *lines = head.decode("latin-1").split("\r\n")
        method, path, _ = first.split(" ")
        headers = {
            name: it.strip() for name, _, it in (each.lower().partition(":") for each in lines)
        }
        with mux.open(
            do="registry",
            method=method,
            path=path[:1000],
            is_brief="vnd.npm.install-v1" in headers.get("accept", ""),
            is_json="json" in headers.get("accept", ""),
            takes_gzip="gzip" in headers.get("accept-encoding", ""),
            part=headers.get("range", "")[:50],
        ) as channel:
            reply = json.loads(await channel.receive())
            if reply.get("advice"):
                advise(writer.get_extra_info("peername")[1], reply["advice"])
            can_go_on = method in ("GET", "HEAD") and "Content-Length" in reply["headers"]
            fields = reply["headers"] | ({} if can_go_on else {"Connection": "close"})
            lines = [f"HTTP/1.1 {reply['status']} {HTTPStatus(reply['status']).phrase}"]
            lines += [f"{name}: {value}" for name, value in fields.items()]
            writer.write("\r\n".join([*lines, "", ""]).encode())
            async for data in channel:
                writer.write(data if method != "HEAD" else b"")
                await writer.drain()
            return can_go_on

    await asyncio.start_server(relay, "127.0.0.1", PORT)
