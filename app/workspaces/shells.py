"""Shells in a workspace, and the coding agents that they can launch."""

import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.sandbox.mux import CHUNK, Channel
from app.workspaces import guest_replies
from app.workspaces.network import Network
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import InvalidError, MissingError

MAX_LAUNCH = 4096
# For each coding agent's command: its name, and its npm package.
LAUNCHERS = {
    "claude": ("Claude Code", "@anthropic-ai/claude-code"),
    "codex": ("Codex CLI", "@openai/codex"),
    "opencode": ("OpenCode", "opencode-ai"),
}


def checked_launch(launch: str) -> str:
    if "\0" in launch or len(launch) > MAX_LAUNCH:
        message = f"launch has no NUL, and {MAX_LAUNCH} characters at most."
        raise InvalidError("invalid_request", message)
    return launch


def _with_advice(launch: str, network: Network) -> str:
    if launch not in LAUNCHERS:
        return launch
    title, package = LAUNCHERS[launch]
    install = f"`npm install -g {package}` adds it. {network.no_installs or ''}".strip()
    advice = (
        f"{title} is not installed. {install} "
        "You can run it on your own computer and let it work in this workspace: "
        "see MCP on the workspace's first page."
    )
    return f"command -v {launch} >/dev/null && exec {launch}; echo {shlex.quote(advice)}"


async def end(workspace: Workspace, name: str) -> None:
    if not any(each.name == name for each in (await workspace.shells()).shells):
        raise MissingError("not_found", "There is no such shell.")
    async with workspace.channel("end_shell", name=name) as channel:
        await guest_replies.head(channel, guest_replies.Done, "The shell")


class Terminal:
    def __init__(self, workspace: Workspace, channel: Channel) -> None:
        self._workspace, self._channel = workspace, channel

    async def type(self, keys: bytes) -> None:
        self._workspace.touch()
        for start in range(0, len(keys), CHUNK - 1):
            await self._channel.send(b"i" + keys[start : start + CHUNK - 1])

    async def resize(self, rows: int, columns: int) -> None:
        await self._channel.send(b"s%d %d" % (rows, columns))

    async def screen(self) -> AsyncIterator[bytes]:
        async for data in self._channel:
            self._workspace.touch()
            yield data


@asynccontextmanager
async def terminal(
    workspace: Workspace, launch: str, rows: int, columns: int, resume: str = ""
) -> AsyncIterator[Terminal]:
    """With a name to `resume`, joins that shell or starts it, and leaves it running."""
    if not re.fullmatch(r"[\w-]{0,64}", resume, re.ASCII):
        raise InvalidError("invalid_request", "resume has up to 64 letters, digits, _ and -.")
    launch = _with_advice(checked_launch(launch), workspace.network)
    request = {"launch": launch, "rows": rows, "columns": columns, "resume": resume}
    async with workspace.channel("shell", lasting=True, **request) as channel:
        await guest_replies.head(channel, guest_replies.Done, "The shell")
        yield Terminal(workspace, channel)
