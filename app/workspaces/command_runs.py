"""Commands in a workspace."""

import asyncio
import functools
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

import msgspec
from msgspec.structs import replace

from app.executions.request import check_run
from app.sandbox.ending import Ending, outcome_of
from app.sandbox.hints import hint, limit_sentence
from app.sandbox.launch import GIVEN_PATH, for_saved_file
from app.sandbox.output import Output
from app.sandbox.program import Program, without_fence
from app.workspaces import filesystem, guest_replies
from app.workspaces.process import Controls, Process, Start
from app.workspaces.workspace import Workspace
from tollbox.contract.commands import CommandRequest, CommandResult
from tollbox.contract.errors import ConflictError, InvalidError, MissingError, TooManyError
from tollbox.contract.runs import ProgramRequest

DEFAULT_SECONDS = 300
_ROOM_SECONDS = 10

Reads = Literal["stdin", "cells"] | None


def read(workspace: Workspace, asked: CommandRequest, usual_language: str) -> Program:
    """A job with no time limit has 0 `seconds`. Raises ApiError."""
    language, stdin = asked.language or usual_language, asked.stdin or ""
    as_a_run = ProgramRequest(code=asked.command, language=language, stdin=stdin, env=asked.env)
    program = check_run(as_a_run, workspace.tier, workspace.languages).program()
    seconds = asked.timeout_secs or (0 if asked.background else DEFAULT_SECONDS)
    return replace(program, code=without_fence(program.code), seconds=seconds)


async def execute(
    workspace: Workspace, asked: CommandRequest, controls: Controls | None = None
) -> CommandResult:
    """Runs a command to its end."""
    controls = controls or Controls(Output(workspace.tier.output))
    program, output = read(workspace, asked, "bash"), controls.output
    has_stdin = asked.stdin is not None
    async with AsyncExitStack() as stack:
        if not asked.background:
            await stack.enter_async_context(workspace.turn())
        reads: Reads = "stdin" if asked.background or has_stdin else None
        process = await stack.enter_async_context(
            started(workspace, program, asked.cwd or "", output.limit, reads)
        )
        process.write(program.stdin, has_stdin)
        controls.send_signal, controls.send_input = process.send_signal, process.write_stdin
        controls.started.set()
        ending = await process.follow(output.add)
    return answer(workspace, program, ending, output)


def no_such_cwd(program: Program, error: MissingError) -> InvalidError:
    """It also has an answer's fields, for clients that read only those."""
    message, language = f"cwd must be a folder in /sandbox: {error}", program.language
    name = language.short_name or language.name
    fields = {"stdout": "", "stderr": message, "exitCode": 1, "language": name}
    return InvalidError("invalid_request", message, **fields)


@asynccontextmanager
async def started(
    workspace: Workspace, program: Program, cwd: str, limit: int | None, reads: Reads
) -> AsyncIterator[Process]:
    """Starts `program`, which is killed if it still runs when the context ends."""
    deadline, may_restart = time.monotonic() + _ROOM_SECONDS, True
    async with AsyncExitStack() as stack:
        while True:
            try:
                opening = _opened(workspace, program, filesystem.absolute(cwd), limit, reads)
                process = await stack.enter_async_context(opening)
                break
            except MissingError as error:
                raise no_such_cwd(program, error) if "path" in error.details else error from None
            except ConflictError as error:
                if error.code != guest_replies.OUT_OF_PROCESSES or not may_restart:
                    raise
            if not workspace.processes:  # Only leftovers fill it, and not even `kill` could run.
                await workspace.stop("out_of_processes")
                may_restart = False
            elif time.monotonic() < deadline:
                await asyncio.sleep(0.2)
            else:
                advice = "Wait, kill a job, reset a session, or POST /restart."
                raise TooManyError("busy", f"The workspace has no room for a process. {advice}")
        workspace.processes.add(process)
        stack.callback(workspace.processes.discard, process)
        yield process


@asynccontextmanager
async def _opened(
    workspace: Workspace, program: Program, cwd: str, limit: int | None, reads: Reads
) -> AsyncIterator[Process]:
    language, name = program.language, secrets.token_hex(4)
    if language.name == "bash":  # A broken one in ~/.local/bin would end every command.
        language = replace(language, run=f"/bin/{language.run}")
    env = {GIVEN_PATH if key == "PATH" else key: value for key, value in program.env.items()}
    build, body = f"/tmp/.build-{name}", msgspec.json.encode({"code": program.code, "env": env})
    compiler, command = for_saved_file(
        language, workspace.runtime, program.tier, build, has_own_path=GIVEN_PATH in env
    )
    async with workspace.channel(
        "execute",
        lasting=reads == "cells",
        compiling=(compiler, program.compile_seconds, build) if language.compile else None,
        command=command,
        seconds=program.seconds,
        suffix=language.suffixes[0],
        cwd=cwd,
        limit=limit,
        name=name,
        size=len(body),
        reads=reads,
    ) as channel:
        await channel.send(body)
        yield Process(
            channel,
            await guest_replies.head(channel, Start, cwd),
            functools.partial(workspace.notify, name=name),
            workspace.memory_kills,
        )


def answer(workspace: Workspace, program: Program, ending: Ending, output: Output) -> CommandResult:
    ending = replace(ending, overflowed=ending.overflowed or output.overflowed)
    outcome = outcome_of(program, ending, output.take())
    if sentence := limit_sentence(program, outcome):
        output.explain(sentence)
    # As a notebook, it is not told of the paid call's `mode`, which /exec does not have.
    as_notebook = replace(program, is_notebook=True)
    return CommandResult(
        stdout=outcome.stdout,
        stderr=outcome.stderr + output.take().stderr,
        exit_code=outcome.exit_code or int(outcome.status != "ok"),  # Some clients read only this.
        language=program.language.short_name or program.language.name,
        status=outcome.status,
        hint=hint(as_notebook, outcome, workspace.languages, reach=workspace.network.reach),
    )
