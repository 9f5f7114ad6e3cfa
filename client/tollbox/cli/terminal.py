"""Joins this terminal to a workspace's shell."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import suppress

import click
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from tollbox import credentials
from tollbox.cli.console import printable


class _Unredirected(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


def attach(url: str) -> None:
    """Until the shell exits."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        raise click.ClickException(
            "this needs a Unix terminal: use `tollbox workspaces run`, or open "
            "`tollbox workspaces url` in a browser"
        )
    import termios
    import tty

    credentials.check_private(url)
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSANOW)
        asyncio.run(_join(url))
    except ConnectionClosed as closed:
        reason = closed.rcvd.reason if closed.rcvd else "the connection was lost"
        raise click.ClickException(printable(reason)) from None
    except WebSocketException as error:  # Its text may quote the secret URL.
        message = f"{credentials.origin(url)} opened no shell: {type(error).__name__}"
        raise click.ClickException(message) from None
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _size() -> dict[str, int]:
    columns, rows = shutil.get_terminal_size()
    return {"rows": min(rows, 1000), "cols": min(columns, 1000)}


async def _join(url: str) -> None:
    address = "ws{}/shell?rows={rows}&cols={cols}".format(url[4:], **_size())
    loop, typed = asyncio.get_running_loop(), asyncio.Queue[bytes | str]()
    # Over plain HTTP, a proxy that the environment names would read the secret.
    async with _Unredirected(address, proxy=url.startswith("https:") or None) as socket:
        loop.add_reader(0, lambda: typed.put_nowait(os.read(0, 65536)))
        loop.add_signal_handler(signal.SIGWINCH, lambda: typed.put_nowait(json.dumps(_size())))
        sending = asyncio.create_task(_send(socket, typed))
        try:
            async for screen in socket:
                sys.stdout.buffer.write(screen if isinstance(screen, bytes) else screen.encode())
                sys.stdout.buffer.flush()
        finally:
            sending.cancel()


async def _send(socket: ClientConnection, typed: asyncio.Queue[bytes | str]) -> None:
    with suppress(ConnectionClosed):
        while message := await typed.get():
            await socket.send(message)
        await socket.close()
