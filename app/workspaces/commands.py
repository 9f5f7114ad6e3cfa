"""Commands in a workspace."""

import asyncio
import functools
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from app.executions.request import check_run
from app.sandbox.backends.box import Usage
from app.sandbox.hints import hint, limit_sentence
from app.sandbox.launch import GIVEN_PATH, for_saved_file
from app.sandbox.program import Outcome, Program, without_fence
from app.sandbox.sandbox import status_of
from app.workspaces import files, replies
from app.workspaces.console import Console
from app.workspaces.process import KILLED, Ending, Process, Start, ran_out_of_memory
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import ConflictError, InvalidError, MissingError, TooManyError
from tollbox.contract.runs import ProgramRequest

DEFAULT_SECONDS = 300
_ROOM_SECONDS = 10

Reads = Literal["stdin", "cells"] | None


def read(workspace: Workspace, fields: dict[str, Any]) -> Program:
    """`fields` fit the exec-request schema. A job with no time limit has 0 `seconds`."""
    given: dict[str, Any] = {name: fields[name] for name in ("stdin", "env") if name in fields}
    given |= {"code": fields["command"], "language": fields.get("language", "bash")}
    program = check_run(
        msgspec.convert(given, ProgramRequest), workspace.tier, workspace.languages
    ).program()
    seconds = fields.get("timeoutSecs", 0 if fields.get("background") else DEFAULT_SECONDS)
    return replace(program, code=without_fence(program.code), seconds=seconds)


async def execute(
    workspace: Workspace, fields: dict[str, Any], console: Console | None = None
) -> dict[str, Any]:
    """`fields` fit the exec-request schema."""
    program, console = read(workspace, fields), console or Console(workspace.tier.output)
    is_job, has_stdin = fields.get("background"), "stdin" in fields
    async with AsyncExitStack() as stack:
        if not is_job:
            await stack.enter_async_context(workspace.turn())
        reads: Reads = "stdin" if is_job or has_stdin else None
        process = await stack.enter_async_context(
            started(workspace, program, fields.get("cwd", ""), console.limit, reads)
        )
        process.write(program.stdin, has_stdin)
        console.send_signal, console.send_input = process.send_signal, process.write_stdin
        console.started.set()
        ending = await process.follow(console.add)
    return answer(workspace, program, ending, console)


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
                opening = _opened(workspace, program, files.absolute(cwd), limit, reads)
                process = await stack.enter_async_context(opening)
                break
            except MissingError as error:
                raise no_such_cwd(program, error) if "path" in error.details else error from None
            except ConflictError as error:
                if error.code != replies.OUT_OF_PROCESSES or not may_restart:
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
            await replies.head(channel, Start, cwd),
            program,
            functools.partial(workspace.notify, name=name),
            workspace.memory_kills,
        )


def answer(
    workspace: Workspace, program: Program, ending: Ending, console: Console
) -> dict[str, Any]:
    """The answer of /exec, with the paid call's statuses, sentences and hints."""
    stdout, stderr = console.text("stdout"), console.text("stderr")
    usage = Usage(None, ran_out_of_memory(ending, program))
    overflowed = ending.overflowed or console.has_overflowed
    status = status_of(
        program.tier, ending.exit_code, usage, in_time=ending.in_time, overflowed=overflowed
    )
    exit_code, output = ending.exit_code or int(status != "ok"), stdout[-4000:] + stderr[-4000:]
    outcome = Outcome(status, exit_code, 0, None, output, stdout, stderr, [], [])
    if not ending.has_run:
        limit = None if status == "error" else status
        outcome = replace(outcome, status="compile_error", compiler_limit=limit)
    if sentence := limit_sentence(program, outcome):
        console.explain(sentence)
    # As a notebook, it is not told of the paid call's `mode`, which /exec does not have.
    advice = exit_code != KILLED and hint(
        replace(program, is_notebook=True),
        outcome,
        workspace.languages,
        has_network=workspace.has_network,
    )
    return {
        "stdout": stdout,
        "stderr": console.text("stderr") if sentence else stderr,
        "exitCode": exit_code,
        "language": program.language.short_name or program.language.name,
        "status": outcome.status,
        **({"hint": advice} if advice else {}),
    }
