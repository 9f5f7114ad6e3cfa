"""The WebSocket behind /shell."""

import asyncio
import textwrap
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from msgspec import Meta, Struct

from app.workspaces import shells
from app.workspaces.routes.context import ThisWorkspace
from tollbox.contract.errors import ApiError, InvalidError

_Side = Annotated[int, Meta(ge=1, le=1000)]
_REFUSED = 1008
_LONGEST_REASON = 123  # What a close frame holds.


class _Size(Struct):
    rows: _Side = 24
    cols: _Side = 80


def _size(given: str | dict[str, Any]) -> _Size:
    try:
        fields = msgspec.json.decode(given) if isinstance(given, str) else given
        return msgspec.convert(fields, _Size, strict=False)
    except (ValueError, RecursionError):
        raise InvalidError("invalid_request", "rows and cols must be from 1 to 1000.") from None


async def _listen(socket: WebSocket[Any, Any, Any], terminal: shells.Terminal) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        if (text := message.get("text")) is not None:
            size = _size(str(text))
            await terminal.resize(size.rows, size.cols)
        else:
            await terminal.type(bytes(message.get("bytes") or b""))


async def _show(socket: WebSocket[Any, Any, Any], terminal: shells.Terminal) -> None:
    async for data in terminal.screen():
        await socket.send_bytes(data)


@websocket("/shell")
async def shell(socket: WebSocket[Any, Any, Any], workspace: ThisWorkspace) -> None:
    """Binary messages are keys and screen. A text message is a new size: {"rows", "cols"}."""
    await socket.accept()
    code, reason = 1000, ""
    with suppress(WebSocketDisconnect, OSError, RuntimeError):
        try:
            query = socket.query_params
            size, launch, name = (
                _size(dict(query)),
                query.get("launch", ""),
                query.get("resume", ""),
            )
            async with shells.terminal(workspace, launch, size.rows, size.cols, name) as terminal:
                both = [asyncio.create_task(job(socket, terminal)) for job in (_listen, _show)]
                try:
                    done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in both:
                        task.cancel()
                await asyncio.gather(*done)
        except ApiError as error:
            code, reason = _REFUSED, textwrap.shorten(error.message, _LONGEST_REASON)
        await socket.close(code, reason)
