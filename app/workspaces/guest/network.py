"""Connections in, to a port on the box's loopback, and out, through the host's proxy."""

import asyncio
import errno
import json
import os
from collections import deque
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from app.sandbox.mux import Channel, Mux, splice

PROXY_PORT = 3128
_advised: deque[Path] = deque(maxlen=16)


async def connect(channel: Channel, port: int) -> None:
    # A server that listens on "localhost" may have taken either address.
    for address in ("127.0.0.1", "::1"):
        try:
            reader, writer = await asyncio.open_connection(address, port)
        except OSError:
            continue
        await channel.tell()
        return await splice(channel, reader, writer)
    raise OSError(errno.ECONNREFUSED, "nothing listens there")


async def serve_proxy(mux: Mux) -> None:
    """Speaks HTTP's proxy protocol, so that all the host has to read is a name and a port."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
            method, target, version = first.split(" ")
            url = urlsplit(f"//{target}" if method == "CONNECT" else target)
            with mux.open(host=url.hostname, port=url.port or 80) as channel:
                if refusal := json.loads(await channel.receive()).get("refusal"):
                    head = f"HTTP/1.1 403 {refusal}\r\nContent-Length: {len(refusal) + 1}"
                    return writer.write(f"{head}\r\nConnection: close\r\n\r\n{refusal}\n".encode())
                if method == "CONNECT":
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    # The next request may be for another host, so each gets its own connection.
                    kept = [
                        h for h in headers if not h.lower().startswith(("proxy-", "connection"))
                    ]
                    path = url._replace(scheme="", netloc="").geturl() or "/"
                    lines = [f"{method} {path} {version}", "Connection: close", *kept]
                    await channel.send("\r\n".join(lines).encode("latin-1"))
                await splice(channel, reader, writer)
        return None

    await asyncio.start_server(relay, "127.0.0.1", PROXY_PORT)


def advise(port: int, sentence: str) -> None:
    """Prints to the stderr of whichever process has that port: pip and uv hide why they failed."""
    with suppress(OSError):
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
        sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}")}
        for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
            with suppress(OSError):
                if os.readlink(descriptor) in sockets and descriptor.parent not in _advised:
                    _advised.append(descriptor.parent)
                    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
                    with open(os.open(descriptor.with_name("2"), flags), "w") as stderr:
                        print(sentence, file=stderr)
