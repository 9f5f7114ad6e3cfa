"""Answers each channel that the host opens. Its first message is JSON: a result or an error."""

import asyncio
import errno
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from app.packages.guest import relay
from app.sandbox.mux import Channel, ClosedError, to_host

from . import (
    commands,
    details,
    environment,
    files,
    network,
    paths,
    processes,
    snapshots,
    terminal,
    writes,
)


async def ping(channel: Channel) -> None:
    await channel.tell()


OPERATIONS: dict[str, Callable[..., Awaitable[None]]] = {
    operation.__name__: operation
    for operation in (
        *(commands.execute, commands.send_signal, commands.spare_processes),
        *(commands.run_program, commands.resize, snapshots.pack, snapshots.unpack),
        *(files.move, details.describe, details.set_attributes, details.observe),
        *(ping, terminal.shell, terminal.list_shells, terminal.end_shell, network.connect),
        *(files.read, writes.write, files.make_folder, files.remove, files.watch),
    )
}


READY = asyncio.Event()


async def serve(channel: Channel, request: dict[str, Any]) -> None:
    await READY.wait()
    if request["do"] != "ping":
        await processes.MAY_CHANGE.wait()
    paths.ANYWHERE.set(request.pop("anywhere", False))
    with channel, suppress(ClosedError):
        try:
            paths.unlock_for_good()
            await OPERATIONS[request.pop("do")](channel, **request)
        except ClosedError:
            raise
        except OSError as error:
            await channel.tell(error=errno.errorcode.get(error.errno or 0, "EIO"))
        else:
            channel.end()


async def main() -> None:
    writes.recover()
    environment.prepare()
    loop, mux = asyncio.get_running_loop(), to_host(serve)
    loop.add_signal_handler(signal.SIGCHLD, processes.reap)
    # Whoever runs `pkill python` means their own programs.
    loop.add_signal_handler(signal.SIGTERM, lambda: None)
    if "HTTPS_PROXY" in os.environ:
        await network.serve_proxy(mux)
    await relay.listen(mux, network.advise)
    READY.set()
    await asyncio.Event().wait()


asyncio.run(main())
