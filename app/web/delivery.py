"""Whether an answer was delivered: its last byte was written while the client was connected."""

import asyncio
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from litestar.types import Receive, Send

from app.web import replies

TRANSPORT = "transport"
"""The key in a request's state under which the listener puts its connection."""

_CLOSED_BY_PEER = getattr(select, "POLLRDHUP", select.POLLHUP)


class End(Protocol):
    def __call__(self, *, delivered: bool = False) -> None: ...


def connection_check(scope: Any) -> Callable[[], bool]:
    """Tells whether the client is still connected. It asks the kernel, because writing to a
    closed connection does not fail, and the event loop learns of the close some turns later."""
    transport: asyncio.Transport | None = scope["state"].get(TRANSPORT)
    if transport is None:
        return lambda: True
    connection = transport.get_extra_info("socket")
    descriptor = connection.fileno() if connection else -1

    def is_connected() -> bool:
        if transport.is_closing():
            return False
        poll = select.poll()
        poll.register(descriptor, _CLOSED_BY_PEER)
        return not poll.poll(0)

    return is_connected


def disconnector(scope: Any) -> Callable[[], None]:
    """Drops the client's connection, with whatever it has not read."""
    transport: asyncio.Transport | None = scope["state"].get(TRANSPORT)
    return transport.abort if transport else lambda: None


async def break_off(scope: Any) -> None:
    """Ends an answer that has begun, so that its client cannot take it for whole."""
    disconnector(scope)()
    # The server logs an unfinished answer, unless it has seen the connection close.
    await asyncio.sleep(0.01)


@contextmanager
def tracked(scope: Any, receive: Receive, send: Send, end: End) -> Iterator[Send]:
    """Yields the `send` to answer with. The first call of `end` says if that was delivered."""
    is_connected, watching = connection_check(scope), replies.on_disconnect(receive, end)

    async def send_and_note(message: Any) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body"):
            await replies.write(send, b"")  # Waits for room, so that the last write does not.
            end(delivered=(delivered := is_connected()))
            if not delivered:  # A client that has only half closed could still read it.
                disconnector(scope)()
        await send(message)

    try:
        yield send_and_note
    finally:
        watching.cancel()
        end()
