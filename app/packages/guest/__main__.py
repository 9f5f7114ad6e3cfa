"""Answers each channel that the host opens."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from app.packages.guest import install, relay, transfer
from app.sandbox.mux import Channel, to_host


async def ping(channel: Channel) -> object:
    return True


OPERATIONS: dict[str, Callable[..., Awaitable[object]]] = {
    operation.__name__: operation
    for operation in (ping, install.pypi, install.npm, transfer.send, transfer.receive)
}


async def serve(channel: Channel, request: dict[str, Any]) -> None:
    with channel:
        try:
            answer = await OPERATIONS[request.pop("do")](channel, **request)
        except install.FailedError as error:
            answer = {"failure": str(error)}
        if answer:
            await channel.send(json.dumps(answer).encode())
        channel.end()


async def main() -> None:
    await relay.listen(to_host(serve))
    await asyncio.Event().wait()


asyncio.run(main())
