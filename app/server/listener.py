"""Serves an application with uvicorn. On a signal, it finishes paid work before it stops."""

import asyncio
import ctypes
import functools
import gc
import resource
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, cast

import structlog
import uvicorn

from app.concurrency import every
from app.server.connections import IDLE_SECONDS, Connection, Connections
from app.settings import Settings, SettingsError
from app.units import MIB
from app.web.asgi import ServedApp

log = structlog.get_logger()

_LAST_WRITES_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_SWEEP_SECONDS = 1
# A client that takes nothing for this long loses its connection, and frees its answer.
_STALLED_MILLISECONDS = 60_000


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()


def _bind(host: str, port: int) -> socket.socket:
    try:
        six = ":" in host
        family = socket.AF_INET6 if six else socket.AF_INET
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if six:
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if sys.platform == "linux":
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_MILLISECONDS)
        listener.bind((host, port))
    except OSError as error:
        raise SettingsError(
            f"cannot listen on {host}:{port} ({error.strerror}): choose another with --port"
        ) from None
    return listener


def _proxy_networks(settings: Settings) -> list[str]:
    """A dual-stack socket shows IPv4 peers as ::ffff:a.b.c.d, which uvicorn takes for IPv6."""
    networks = settings.trusted_proxies or ()
    mapped = [f"::ffff:{n.network_address}/{96 + n.prefixlen}" for n in networks if n.version == 4]
    return [*map(str, networks), *mapped]


@asynccontextmanager
async def listening(
    settings: Settings, opening: AbstractAsyncContextManager[ServedApp]
) -> AsyncIterator[None]:
    """Serves for as long as the context lasts, and drains when it ends."""
    # Importing web3 raises this so far that deeply nested JSON would overflow the C stack.
    sys.setrecursionlimit(1000)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = min(most, 65536) if most > 0 else 10240
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, most))
    _return_large_buffers()
    connections = Connections(descriptors)
    with _bind(settings.host, settings.port) as listener:
        async with opening as served, every(_SWEEP_SECONDS, connections.close_overdue):
            config = uvicorn.Config(
                served.application,
                interface="asgi3",
                http=cast(type[Connection], functools.partial(Connection, connections)),
                ws="websockets-sansio",
                ws_max_size=4 * MIB,
                ws_per_message_deflate=False,
                lifespan="on",
                log_config=None,
                access_log=False,
                proxy_headers=bool(settings.trusted_proxies),
                forwarded_allow_ips=_proxy_networks(settings),
                server_header=False,
                timeout_keep_alive=IDLE_SECONDS,
                timeout_graceful_shutdown=_LAST_WRITES_SECONDS,
            )
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            while not server.started and not serving.done():
                await asyncio.wait([serving], timeout=0.01)
            gc.freeze()  # Full collections would otherwise walk every library's objects.
            try:
                yield
            finally:
                await served.drain()
                server.should_exit = True
                await serving


async def serve(settings: Settings, opening: AbstractAsyncContextManager[ServedApp]) -> None:
    """Until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with listening(settings, opening):
        log.info("listening", url=f"http://{settings.host}:{settings.port}")
        await stop.wait()
        log.info("draining")


def _return_large_buffers() -> None:
    """Left alone, glibc keeps freed buffers of up to 32 MiB, in a separate heap for each thread."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # macOS lacks it.
        mallopt(_M_MMAP_THRESHOLD, MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)
