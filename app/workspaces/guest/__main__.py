"""Answers each channel that the host opens. Its first message is JSON: a result or an error."""

import asyncio
import errno
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from . import commands, environment, files, network, paths, processes, terminal, writes
from .mux import CHUNK, Channel, ClosedError, Mux


async def ping(channel: Channel) -> None:
    await channel.tell()


OPERATIONS: dict[str, Callable[..., Awaitable[None]]] = {
    operation.__name__: operation
    for operation in (
        *(commands.execute, commands.send_signal, commands.spare_processes),
        *(ping, terminal.shell, network.connect),
        *(files.read, writes.write, files.make_folder, files.remove, files.watch),
    )
}


async def serve(channel: Channel, request: dict[str, Any]) -> None:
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
    loop, tasks = asyncio.get_running_loop(), set()

    def accept(channel: Channel, request: dict[str, Any]) -> None:
        tasks.add(task := loop.create_task(serve(channel, request)))
        task.add_done_callback(tasks.discard)

    def read_from_host() -> None:
        mux.feed(os.read(0, 4 * CHUNK) or os._exit(0))

    # The host always reads, so a blocking write is short. A signal can end it early.
    def write_to_host(data: bytes) -> None:
        while data:
            data = data[os.write(1, data) :]

    mux = Mux(write_to_host, accept, is_host=False)
    loop.add_signal_handler(signal.SIGCHLD, processes.reap)
    # Whoever runs `pkill python` means their own programs.
    loop.add_signal_handler(signal.SIGTERM, lambda: None)
    if "HTTPS_PROXY" in os.environ:
        await network.serve_proxy(mux)
    loop.add_reader(0, read_from_host)
    await asyncio.Event().wait()


asyncio.run(main())
