"""Carries events between replicas, through Litestar's channels on PostgreSQL."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import msgspec
import psycopg
import structlog
from litestar.channels.backends.psycopg import PsycoPgChannelsBackend

from app.feed.events import Event, Hub

log = structlog.get_logger()

_CHANNEL = "tollbox_events"
_OUTBOX = 10_000


class _Backend(PsycoPgChannelsBackend):
    """Litestar's own opens a connection for every message."""

    def __init__(self, url: str, sender: psycopg.AsyncConnection) -> None:
        super().__init__(url)
        self._sender = sender

    async def publish(self, data: bytes, channels: Iterable[str]) -> None:
        for channel in channels:
            await self._sender.execute("SELECT pg_notify(%s, %s)", (channel, data.decode()))


class EventBridge:
    def __init__(self, hub: Hub, url: str, replica: int) -> None:
        self._hub, self._url, self._replica = hub, url.replace("+psycopg", "", 1), replica
        self._outbox: asyncio.Queue[Event] = asyncio.Queue(_OUTBOX)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._hub.relay = self._queue
        task = asyncio.create_task(self._stay_connected())
        try:
            yield
        finally:
            self._hub.relay = None
            task.cancel()
            await asyncio.wait([task])

    def _queue(self, event: Event) -> None:
        # The other replicas see the gap in the lines' numbers, and tell their watchers.
        with suppress(asyncio.QueueFull):
            self._outbox.put_nowait(event)

    async def _stay_connected(self) -> None:
        while True:
            try:
                await self._exchange()
            except* psycopg.Error:
                log.warning("event_bridge_disconnected")
            await asyncio.sleep(1)

    async def _exchange(self) -> None:
        async with await psycopg.AsyncConnection.connect(self._url, autocommit=True) as sender:
            backend = _Backend(self._url, sender)
            await backend.on_startup()
            try:
                await backend.subscribe([_CHANNEL])
                async with asyncio.TaskGroup() as both_ways:
                    both_ways.create_task(self._send(backend))
                    both_ways.create_task(self._receive(backend))
            finally:
                await backend.on_shutdown()

    async def _send(self, backend: _Backend) -> None:
        while True:
            message = msgspec.json.encode((self._replica, await self._outbox.get()))
            await backend.publish(message, [_CHANNEL])

    async def _receive(self, backend: _Backend) -> None:
        async for _, message in backend.stream_events():
            replica, event = msgspec.json.decode(message)
            if replica != self._replica:
                self._hub.deliver(event)
