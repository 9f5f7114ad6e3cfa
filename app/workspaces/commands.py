"""Commands in a workspace."""

import secrets
from typing import Any, Literal

from msgspec import Struct

from app.errors import ConflictError, InvalidError, MissingError
from app.executions.request import check_fits, clean_code
from app.sandbox.launch import for_saved_file
from app.sandbox.program import COMPILE_SECONDS, without_fence
from app.units import MIB
from app.workspaces import files, replies
from app.workspaces.workspace import Workspace

DEFAULT_SECONDS = 300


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
        await workspace.stop("out_of_processes")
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
