"""Commands and shells in a workspace."""

import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

from msgspec import Struct

from app.errors import ConflictError, InvalidError, MissingError
from app.executions.request import check_fits, clean_code
from app.sandbox.launch import for_saved_file
from app.sandbox.program import COMPILE_SECONDS, without_fence
from app.units import MIB
from app.workspaces import files, replies
from app.workspaces.guest.mux import CHUNK, Channel
from app.workspaces.workspace import Workspace

DEFAULT_SECONDS = 300
MAX_LAUNCH = 4096
# For each coding agent's command: its name, and its npm package.
LAUNCHERS = {
    "claude": ("Claude Code", "@anthropic-ai/claude-code"),
    "codex": ("Codex CLI", "@openai/codex"),
    "opencode": ("OpenCode", "opencode-ai"),
}


class _Exit(Struct):
    exit_code: int
    stopped_by: Literal["timeout", "output_limit"] | None
    stdout_size: files.Size
    has_run: bool


async def execute(workspace: Workspace, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` fit the exec-request schema."""
    try:
        try:
            return await _execute(workspace, fields)
        except ConflictError as error:
            if error.code != replies.OUT_OF_PROCESSES:
                raise
        # With no room for a process, not even `kill` could run.
        await workspace.stop()
        return await _execute(workspace, fields)
    except MissingError as error:
        if "path" not in error.details:
            raise
        message = f"cwd must be a folder in /sandbox: {error}"
        language = workspace.languages[fields.get("language", "bash")]
        name = language.short_name or language.name
        answer = {"stdout": "", "stderr": message, "exitCode": 1, "language": name}
        raise InvalidError("invalid_request", message, **answer) from None


async def _execute(workspace: Workspace, fields: dict[str, Any]) -> dict[str, Any]:
    language, tier = workspace.languages[fields.get("language", "bash")], workspace.tier
    check_fits(language, tier)
    code = without_fence(clean_code(fields["command"])).encode()
    cwd = files.absolute(fields.get("cwd", ""))
    build = f"/tmp/.build-{secrets.token_hex(4)}"
    compiler, command = for_saved_file(language, workspace.runtime, tier, build)
    seconds = fields.get("timeoutSecs", DEFAULT_SECONDS)
    async with workspace.channel(
        "execute",
        compiling=(compiler, COMPILE_SECONDS, build) if language.compile else None,
        command=command,
        seconds=seconds,
        suffix=language.suffixes[0],
        cwd=cwd,
        limit=tier.output,
    ) as channel:
        await channel.send(code)
        channel.end()
        ended = await replies.head(channel, _Exit, cwd)
        printed = await replies.rest(channel, tier.output)
    stderr = printed[ended.stdout_size :].decode(errors="replace")
    status = ended.stopped_by or ("error" if ended.exit_code else "ok")
    if ended.stopped_by:
        stopped, seconds = ("command", seconds) if ended.has_run else ("compiler", COMPILE_SECONDS)
        why = {
            "timeout": f"ran past its time limit of {seconds:g} s",
            "output_limit": f"printed more than {tier.output // MIB} MiB",
        }
        stderr += f"\nThe {stopped} was stopped because it {why[ended.stopped_by]}.\n"
    return {
        "stdout": printed[: ended.stdout_size].decode(errors="replace"),
        "stderr": stderr,
        "exitCode": ended.exit_code or int(bool(ended.stopped_by)),
        "language": language.short_name or language.name,
        "status": status if ended.has_run else "compile_error",
    }


def checked_launch(launch: str) -> str:
    if "\0" in launch or len(launch) > MAX_LAUNCH:
        message = f"launch has no NUL, and {MAX_LAUNCH} characters at most."
        raise InvalidError("invalid_request", message)
    return launch


def _with_advice(launch: str) -> str:
    if launch not in LAUNCHERS:
        return launch
    title, package = LAUNCHERS[launch]
    advice = (
        f"{title} is not installed. The operator can add {package} to the npm list in "
        "TOLLBOX_PACKAGES_FILE and run `tollbox setup`. If TOLLBOX_ALLOWED_HOSTS admits npm's "
        f"registry, `npm install -g {package}` works here. Its API's host must be allowed too."
    )
    return f"command -v {launch} >/dev/null && exec {launch}; echo {shlex.quote(advice)}"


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
    workspace: Workspace, launch: str, rows: int, columns: int
) -> AsyncIterator[Terminal]:
    request = {"launch": _with_advice(checked_launch(launch)), "rows": rows, "columns": columns}
    async with workspace.channel("shell", lasting=True, **request) as channel:
        await replies.head(channel, replies.Done, "The shell")
        yield Terminal(workspace, channel)
