"""Cells: code that runs in a named session, whose interpreter keeps its variables."""

import base64
import functools
import posixpath
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from app.sandbox.languages import Language
from app.sandbox.program import MAX_BYTES_OUT, MAX_FILES_OUT, MAX_OMITTED, Program
from app.units import MIB
from app.workspaces import commands, files, replies
from app.workspaces.console import Console
from app.workspaces.guest.mux import Channel
from app.workspaces.interpreter import Interpreter, Report
from app.workspaces.process import Ending
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import ApiError, ConflictError, InvalidError, MissingError
from tollbox.contract.runs import File, OmittedFile

_PROGRAMS = Path(__file__).with_name("inside")
# With those checks, Node aborts when an interrupt ends a callback.
_ENV = {"javascript": {"NODE_OPTIONS": "--no-force-async-hooks-checks"}}
MORE_OMITTED = OmittedFile("...", "more files were left out than are listed")
_NOT_CONTROL = bytes([9, 10, 13, *range(32, 256)])


def _has_sessions(language: Language) -> bool:
    return language.name == "javascript" or (bool(language.notebook) and language.boot.is_python)


@functools.cache
def _source(suffix: str) -> str:
    return next(_PROGRAMS.glob(f"[!_]*{suffix}")).read_text()


async def _session(workspace: Workspace, fields: dict[str, Any]) -> tuple[Interpreter, Program]:
    """Checks the request before it makes a session."""
    name, languages = fields["session"], workspace.languages
    known = (await workspace.interpreters.all()).get(name)
    usual = known.language if known and known.language in languages else "python"
    program = commands.read(workspace, {"language": usual} | fields)
    if not _has_sessions(program.language):
        having = ", ".join(key for key, each in languages.items() if _has_sessions(each))
        raise InvalidError("invalid_request", f"A session's language must be one of {having}.")
    if program.stdin:
        raise InvalidError("invalid_request", "stdin cannot go with a session.")
    if "cwd" in fields:
        try:
            cwd = files.absolute(fields["cwd"])
            async with files.read(workspace, cwd, "facts") as (facts, _):
                if not facts.is_folder:
                    raise MissingError("not_found", f"{cwd} is a file.", path=cwd)
        except MissingError as error:
            raise commands.no_such_cwd(program, error) from None
    interpreter = await workspace.interpreters.open(name, program.language.name)
    if interpreter.language != program.language.name:
        message = f"This session is in {interpreter.language}. Use another name, or reset it."
        raise ConflictError("session_has_another_language", message)
    return interpreter, program


async def run(workspace: Workspace, fields: dict[str, Any], console: Console) -> dict[str, Any]:
    """`fields` fit the exec-request schema, and name a `session`."""
    interpreter, program = await _session(workspace, fields)
    cwd = files.absolute(fields["cwd"]) if "cwd" in fields else None
    watching = workspace.channel(
        "watch", path=f"{files.ROOT}/out", most=MAX_FILES_OUT + MAX_OMITTED + 1
    )
    async with watching as out, interpreter.turn():
        if (await workspace.interpreters.all()).get(fields["session"]) is not interpreter:
            raise ConflictError("session_reset", "The session was reset while this cell waited.")
        await out.send(b"from now")
        ended: Report | Ending | None = None
        if not interpreter.is_alive:
            code = _source(program.language.suffixes[0])
            its_own = replace(program, code=code, seconds=0, env=_ENV.get(interpreter.language, {}))
            ended = await interpreter.start(commands.started(workspace, its_own, "", None, "cells"))
        lost_before, in_time = interpreter.lost, True
        interpreter.attach(console)
        console.send_signal = lambda _: interpreter.interrupt()
        console.started.set()
        if ended is None:
            interpreter.lost = None
            cell = msgspec.json.encode({"code": program.code, "cwd": cwd, "env": program.env})
            ended, in_time = await interpreter.run(cell, program.seconds)
        lost = interpreter.lost or lost_before
        written = await _written_files(workspace, out)
    ending = ended if isinstance(ended, Ending) else Ending(ended.exit_code)
    answer = commands.answer(workspace, program, replace(ending, in_time=in_time), console)
    answer |= {"session": fields["session"], "exception": getattr(ended, "exception", None)}
    notice = {"notice": f"This session has lost its variables. {lost}"} if lost else {}
    return answer | written | {"stateLost": bool(lost)} | notice


async def _written_files(workspace: Workspace, out: Channel) -> dict[str, Any]:
    """`files` and `omittedFiles`, with the paid call's limits and encodings."""
    await out.send(b"until now")
    paths = replies.decode(await replies.rest(out, 4 * MIB), list[str])
    returned: list[File] = []
    omitted, room = [], MAX_BYTES_OUT
    for path in paths[: MAX_FILES_OUT + MAX_OMITTED]:
        name = posixpath.relpath(posixpath.join(files.ROOT, path), files.ROOT)
        if len(returned) == MAX_FILES_OUT:
            omitted.append(OmittedFile(name, f"over the limit of {MAX_FILES_OUT} files"))
            continue
        try:
            content = await files.read_whole(workspace, files.absolute(name), room)
        except ApiError as error:
            full = f"over the limit of {MAX_BYTES_OUT // MIB} MiB for all files"
            omitted.append(OmittedFile(name, full if error.code == "too_large" else "not readable"))
        else:
            returned.append(_as_file(name, content))
            room -= len(content)
    if len(paths) > MAX_FILES_OUT + MAX_OMITTED:
        omitted.append(MORE_OMITTED)
    return {"files": returned, "omittedFiles": omitted}


def _as_file(name: str, content: bytes) -> File:
    text = content.decode(errors="replace")
    if "\ufffd" in text or content.translate(None, _NOT_CONTROL):
        return File(name, base64.b64encode(content).decode(), "base64")
    return File(name, text, "utf-8")
