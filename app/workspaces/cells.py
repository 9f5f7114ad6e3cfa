"""Cells: code that runs in a named session, whose interpreter keeps its variables."""

import functools
import posixpath
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from app.sandbox.ending import Ending
from app.sandbox.languages import Language
from app.sandbox.mux import Channel
from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT, MAX_OMITTED, Program
from app.sandbox.returned_files import returned_file
from app.units import MIB
from app.workspaces import command_runs, filesystem, guest_replies
from app.workspaces.interpreter import Interpreter, Report
from app.workspaces.process import Controls
from app.workspaces.workspace import Workspace
from tollbox.contract.commands import CellResult, CommandRequest
from tollbox.contract.errors import ApiError, ConflictError, InvalidError, MissingError
from tollbox.contract.runs import File, OmittedFile

_PROGRAMS = Path(__file__).with_name("inside")
# With those checks, Node aborts when an interrupt ends a callback.
_ENV = {"javascript": {"NODE_OPTIONS": "--no-force-async-hooks-checks"}}
MORE_OMITTED = OmittedFile("...", "more files were left out than are listed")


def _has_sessions(language: Language) -> bool:
    return language.name == "javascript" or (bool(language.notebook) and language.boot.is_python)


@functools.cache
def _source(suffix: str) -> str:
    return next(_PROGRAMS.glob(f"[!_]*{suffix}")).read_text()


async def _session(
    workspace: Workspace, name: str, asked: CommandRequest
) -> tuple[Interpreter, Program]:
    """Checks the request before it makes a session."""
    languages = workspace.languages
    known = (await workspace.interpreters.all()).get(name)
    usual = known.language if known and known.language in languages else "python"
    program = command_runs.read(workspace, asked, usual)
    if not _has_sessions(program.language):
        having = ", ".join(key for key, each in languages.items() if _has_sessions(each))
        raise InvalidError("invalid_request", f"A session's language must be one of {having}.")
    if program.stdin:
        raise InvalidError("invalid_request", "stdin cannot go with a session.")
    if asked.cwd is not None:
        try:
            cwd = filesystem.absolute(asked.cwd)
            async with filesystem.read(workspace, cwd, "facts") as (facts, _):
                if not facts.is_folder:
                    raise MissingError("not_found", f"{cwd} is a file.", path=cwd)
        except MissingError as error:
            raise command_runs.no_such_cwd(program, error) from None
    interpreter = await workspace.interpreters.open(name, program.language.name)
    if interpreter.language != program.language.name:
        message = f"This session is in {interpreter.language}. Use another name, or reset it."
        raise ConflictError("session_has_another_language", message)
    return interpreter, program


async def run(workspace: Workspace, asked: CommandRequest, controls: Controls) -> CellResult:
    """Runs a cell to its end."""
    assert asked.session is not None
    interpreter, program = await _session(workspace, asked.session, asked)
    cwd = None if asked.cwd is None else filesystem.absolute(asked.cwd)
    watching = workspace.channel(
        "watch", path=f"{filesystem.ROOT}/out", most=MAX_FILES_OUT + MAX_OMITTED + 1
    )
    async with watching as out, interpreter.turn():
        if (await workspace.interpreters.all()).get(asked.session) is not interpreter:
            raise ConflictError("session_reset", "The session was reset while this cell waited.")
        await out.send(b"from now")
        ended: Report | Ending | None = None
        if not interpreter.is_alive:
            code = _source(program.language.suffixes[0])
            its_own = replace(program, code=code, seconds=0, env=_ENV.get(interpreter.language, {}))
            ended = await interpreter.start(
                command_runs.started(workspace, its_own, "", None, "cells")
            )
        lost_before, in_time = interpreter.lost, True
        interpreter.attach(controls.output)
        controls.send_signal = lambda _: interpreter.interrupt()
        controls.started.set()
        if ended is None:
            interpreter.lost = None
            cell = msgspec.json.encode({"code": program.code, "cwd": cwd, "env": program.env})
            ended, in_time = await interpreter.run(cell, program.seconds)
        lost = interpreter.lost or lost_before
        returned, omitted = await _written_files(workspace, out)
    ending = ended if isinstance(ended, Ending) else Ending(ended.exit_code)
    answer = command_runs.answer(
        workspace, program, replace(ending, in_time=in_time), controls.output
    )
    return replace(
        CellResult(**asdict(answer)),
        session=asked.session,
        exception=ended.exception if isinstance(ended, Report) else None,
        files=returned,
        omitted_files=omitted,
        state_lost=bool(lost),
        notice=lost and f"This session has lost its variables. {lost}",
    )


async def _written_files(
    workspace: Workspace, out: Channel
) -> tuple[list[File], list[OmittedFile]]:
    """Within the paid call's limits."""
    await out.send(b"until now")
    paths = guest_replies.decode(await guest_replies.rest(out, 4 * MIB), list[str])
    returned: list[File] = []
    omitted, room = [], MAX_BYTES_OUT
    for path in paths[: MAX_FILES_OUT + MAX_OMITTED]:
        name = posixpath.relpath(posixpath.join(filesystem.ROOT, path), filesystem.ROOT)
        if len(returned) == MAX_FILES_OUT:
            omitted.append(OmittedFile(name, f"over the limit of {MAX_FILES_OUT} files"))
            continue
        try:
            content = await filesystem.read_whole(workspace, filesystem.absolute(name), room)
        except ApiError as error:
            full = f"over the limit of {MAX_BYTES_OUT // MIB} MiB for all files"
            omitted.append(OmittedFile(name, full if error.code == "too_large" else "not readable"))
        else:
            returned.append(returned_file(name, content))
            room -= len(content)
    if len(paths) > MAX_FILES_OUT + MAX_OMITTED:
        omitted.append(MORE_OMITTED)
    return returned, omitted
