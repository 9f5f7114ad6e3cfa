"""Cells: code that runs in a named session, whose interpreter keeps its variables."""

import functools
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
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


class Display(Struct, frozen=True):
    """For a caller that takes what a cell shows as data, and not as text and files. The cell's
    `env` then holds for that cell only."""

    on_shown: Callable[[Report], object]
    folder: str
    env: dict[str, str]
    """With `folder`, what a new interpreter starts with."""


def has_sessions(language: Language) -> bool:
    is_python = bool(language.notebook) and language.boot.is_python
    return is_python or language.is_node or language.name in ("bash", "r")


def _quoted(text: str) -> str:
    """For Bash, on one line."""
    return "$'{}'".format(re.sub(r"[\\'\n]", lambda it: f"\\x{ord(it[0]):02x}", text))


def _encoded(program: Program, cwd: str | None, most_shown: int) -> bytes:
    """A line for the interpreter. With `most_shown`, it reports what the cell shows."""
    if program.language.name != "bash":
        cell = {"code": program.code, "cwd": cwd, "env": program.env, "most_shown": most_shown}
        return msgspec.json.encode(cell | {"is_typed": program.language.name == "typescript"})
    variables = " ".join(f"{name}={_quoted(value)}" for name, value in program.env.items())
    setting = f"export {variables};" if variables and not most_shown else variables
    going = f"cd {_quoted(cwd)};" if cwd else ""
    return f"{going} {setting} . <(printf %s {_quoted(program.code)})".encode()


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
    if not has_sessions(program.language):
        having = ", ".join(key for key, each in languages.items() if has_sessions(each))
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


async def _start(
    workspace: Workspace, interpreter: Interpreter, program: Program, env: dict[str, str]
) -> Ending | None:
    language = workspace.languages["javascript"] if program.language.is_node else program.language
    code, env = _source(Path(language.main).suffix), env | _ENV.get(language.name, {})
    its_own = replace(program, language=language, code=code, seconds=0, env=env)
    return await interpreter.start(
        its_own, command_runs.started(workspace, its_own, "", None, "cells")
    )


async def run(
    workspace: Workspace, asked: CommandRequest, controls: Controls, display: Display | None = None
) -> CellResult:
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
        if not display:
            await out.send(b"from now")
        ended: Report | Ending | None = None
        if not interpreter.is_alive:
            cwd = display.folder if display else cwd
            env = display.env | {"PWD": display.folder} if display else {}
            ended = await _start(workspace, interpreter, program, env)
        lost_before, in_time = interpreter.lost, True
        interpreter.attach(controls.output)
        interpreter.on_shown = display.on_shown if display else None
        controls.send_signal = lambda _: interpreter.interrupt()
        controls.started.set()
        if ended is None:
            interpreter.lost = None
            cell = _encoded(program, cwd, workspace.tier.output if display else 0)
            ended, in_time = await interpreter.run(cell, program.seconds)
        lost, interpreter.on_shown = interpreter.lost or lost_before, None
        returned, omitted = ([], []) if display else await _written_files(workspace, out)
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
