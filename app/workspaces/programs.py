"""Programs that are given as their arguments, and run in any folder, on pipes or on a terminal."""

import functools
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct

from app.units import MIB
from app.workspaces import guest_replies
from app.workspaces.process import Process, Start
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import InvalidError

_LONGEST = 128_000


class Launch(Struct, frozen=True):
    command: list[str]
    env: dict[str, str]
    cwd: str
    seconds: float = 0
    has_stdin: bool = False
    window: tuple[int, int] | None = None
    """The rows and columns of its terminal, whose screen comes as stdout."""
    name: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))


def check(words: list[str], env: dict[str, str]) -> None:
    """Raises InvalidError for what the kernel would not start a program with."""
    texts = [each.encode() for each in (*words, *map("=".join, env.items()))]
    if any(b"\0" in each for each in texts) or any(not it or "=" in it for it in env):
        message = "A command or a variable has no NUL, and a variable's name has no =."
        raise InvalidError("invalid_request", message)
    if any(len(it) > _LONGEST for it in texts) or sum(len(it) + 9 for it in texts) > MIB:
        message = f"An argument or a variable may have {_LONGEST:,} bytes, and all of them 1 MiB."
        raise InvalidError("invalid_request", message)


@asynccontextmanager
async def started(workspace: Workspace, launch: Launch) -> AsyncIterator[Process]:
    """It is killed if it still runs when the context ends."""
    check([*launch.command, launch.cwd], launch.env)
    body = msgspec.json.encode({"command": launch.command, "env": launch.env, "cwd": launch.cwd})
    async with workspace.channel(
        "run_program",
        name=launch.name,
        size=len(body),
        seconds=launch.seconds,
        has_stdin=launch.has_stdin,
        window=launch.window,
    ) as channel:
        await channel.send(body)
        if (
            guest_replies.decode(first := await channel.receive(), guest_replies.Done).error
            == "ENOTDIR"
        ):
            raise InvalidError("invalid_request", f"cwd {launch.cwd!r} is not a folder.")
        start = guest_replies.result(first, Start, launch.command[0])
        notify = functools.partial(workspace.notify, name=launch.name)
        workspace.processes.add(process := Process(channel, start, notify, workspace.memory_kills))
        try:
            yield process
        finally:
            workspace.processes.discard(process)


async def resize(workspace: Workspace, launch: Launch, rows: int, columns: int) -> None:
    async with workspace.channel("resize", name=launch.name, rows=rows, columns=columns) as channel:
        await channel.receive()
