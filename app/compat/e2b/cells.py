"""The code interpreter: /execute, and its contexts, which are a workspace's sessions."""

import asyncio
import json
import secrets
import signal
import stat
import time
from contextlib import suppress

import msgspec
from litestar import delete, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send

from app.compat.e2b import wire
from app.compat.e2b.files import absolute
from app.compat.e2b.messages import Cell
from app.compat.e2b.running import Running
from app.compat.e2b.wire import HOME, MOST_SENT, Json
from app.sandbox.languages import by_spelling
from app.sandbox.output import Output
from app.sandbox.program import Stream
from app.web import delivery, replies
from app.web.bodies import Incoming
from app.web.injection import Given
from app.workspaces import cells, file_details
from app.workspaces.interpreter import MAX_SESSIONS, Report
from app.workspaces.process import Controls
from tollbox.contract.commands import CellResult, CommandRequest
from tollbox.contract.errors import InvalidError, MissingError, TooManyError

_FORMATS = {
    **{f"text/{it}": it for it in ("html", "markdown", "latex")},
    **{f"image/{it}": it for it in ("png", "jpeg")},
    **{f"application/{it}": it for it in ("pdf", "json", "javascript")},
    **{"text/plain": "text", "image/svg+xml": "svg", "columns": "data"},
}
_ALWAYS_THERE = ("python", "javascript")
# `print` writes a line and its end apart, and callers expect them together.
_LINE_SECONDS = 0.25


def _language(running: Running, name: str | None) -> str:
    having = [each for each in running.workspace.languages.values() if cells.has_sessions(each)]
    if (found := by_spelling(having).get((name or "python").strip().lower())) is None:
        raise wire.cannot(f"cells in that language, only in {', '.join(it.name for it in having)}")
    return found.name


def _usual(running: Running, language: str) -> Json:
    usual = {"id": language, "language": language, "cwd": HOME}
    return running.contexts.setdefault(language, usual)


def _context(running: Running, name: str) -> Json:
    if name in _ALWAYS_THERE:
        return _usual(running, name)
    if name not in running.contexts:
        raise MissingError("not_found", "There is no such context. A pause ends them all.")
    return running.contexts[name]


class _Lines:
    """What a cell has given, and the client has not yet been sent."""

    def __init__(self, most: int) -> None:
        self._unsent: list[Json] = []
        self.changed, self._room = asyncio.Event(), 4 * most
        self.controls = Controls(Output(most, self._on_output))

    def _on_output(self, stream: Stream, text: str) -> None:
        if (
            self._unsent
            and self._unsent[-1]["type"] == stream
            and len(self._unsent[-1]["text"]) < 2**16
        ):
            self._unsent[-1]["text"] += text
            self.changed.set()
        else:
            self.add(stream, text=text, timestamp=time.time_ns())

    def on_shown(self, report: Report) -> None:
        shown = report.shown or {}
        if (room := self._room - len(msgspec.json.encode(shown)) - 256) < 0:
            self.controls.output.overflowed = True
            self.controls.send_signal(signal.SIGINT)
            return
        self._room, result = (
            room,
            {_FORMATS[kind]: it for kind, it in shown.items() if kind in _FORMATS},
        )
        if (
            isinstance(text := result.get("text"), str)
            and text[:1] in ("'", '"')
            and text[-1] == text[0]
        ):
            result["text"] = text[1:-1]  # As E2B gives a string.
        extra = {kind: it for kind, it in shown.items() if kind not in _FORMATS}
        self.add("result", is_main_result=report.is_result, extra=extra, **result)

    def add(self, kind: str, **fields: object) -> None:
        self._unsent.append({"type": kind, **fields})
        self.changed.set()

    def add_ending(self, result: CellResult) -> None:
        if result.notice:
            self._on_output("stderr", f"{result.notice}\n")
        if raised := result.exception:
            self.add("error", name=raised.name, value=raised.message, traceback=raised.traceback)
        elif result.status != "ok":
            self.add(
                "error",
                name=result.status,
                value=str(result.exit_code),
                traceback=result.stderr[-2000:],
            )

    @property
    def is_amid_line(self) -> bool:
        last = self._unsent[-1] if self._unsent else {"type": ""}
        return last["type"] in ("stdout", "stderr") and not last["text"].endswith("\n")

    def take(self) -> bytes:
        lines, self._unsent = self._unsent, []
        # The Python client also splits at U+2028, which this encoder escapes.
        return "".join(f"{json.dumps(each)}\n" for each in lines).encode()


@post("/execute")
async def execute(request: Incoming, running: Given[Running]) -> ASGIApp:
    asked, workspace = await wire.read(request, Cell, MOST_SENT), running.workspace
    if asked.context_id:
        context = _context(running, asked.context_id)
    else:
        context = _usual(running, _language(running, asked.language))
    lines, name = _Lines(workspace.tier.output), context["id"]
    cell = CommandRequest(
        asked.code or "\n", context["language"], env=asked.env_vars, session=name, background=True
    )
    display = cells.Display(lines.on_shown, context["cwd"], running.env)
    task = asyncio.create_task(cells.run(workspace, cell, lines.controls, display))
    await lines.controls.until_started(task)
    task.add_done_callback(lambda _: lines.changed.set())
    interpreter = (await workspace.interpreters.all()).get(name)
    lines.add("number_of_executions", execution_count=interpreter.cells if interpreter else 1)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        watching = replies.on_disconnect(
            receive, lambda: task.done() or lines.controls.send_signal(signal.SIGINT)
        )
        await replies.start(
            send, 200, {"content-type": "application/x-ndjson", "x-accel-buffering": "no"}
        )
        while not task.done():
            await lines.changed.wait()
            lines.changed.clear()
            if lines.is_amid_line:
                with suppress(TimeoutError):
                    await asyncio.wait_for(lines.changed.wait(), _LINE_SECONDS)
            await replies.write(send, lines.take())
        watching.cancel()
        if task.exception() and running.is_over:  # The clients then ask whether it still runs.
            return await delivery.break_off(scope)
        if error := task.exception():
            known = replies.as_api_error(error)
            lines.add("error", name=known.code, value=known.message, traceback="")
        else:
            lines.add_ending(task.result())
        return await replies.write(send, lines.take(), more=False)

    return serve


@get("/contexts")
async def list_contexts(running: Given[Running]) -> list[Json]:
    usual = {name: _usual(running, name) for name in _ALWAYS_THERE}
    return list((usual | running.contexts).values())


@post("/contexts", status_code=200)
async def create_context(request: Incoming, running: Given[Running]) -> Json:
    asked = await wire.read(request, Cell)
    language, cwd = _language(running, asked.language), absolute(asked.cwd or "")
    if len(running.contexts) >= MAX_SESSIONS:
        raise TooManyError("busy", f"A sandbox has {MAX_SESSIONS} contexts at most: remove one.")
    if not stat.S_ISDIR((await file_details.describe(running.workspace, cwd))[0].mode):
        raise InvalidError("invalid_request", f"{cwd} is not a folder.")
    name = secrets.token_hex(16)
    return running.contexts.setdefault(name, {"id": name, "language": language, "cwd": cwd})


@post("/contexts/{name:str}/restart", status_code=200)
async def restart_context(name: FromPath[str], running: Given[Running]) -> Json:
    context = _context(running, name)
    with suppress(MissingError):  # It has run no cell yet.
        await running.workspace.interpreters.reset(name)
    return context


@delete("/contexts/{name:str}", status_code=200)
async def remove_context(name: FromPath[str], running: Given[Running]) -> Json:
    context = running.contexts.pop(_context(running, name)["id"])
    with suppress(MissingError):
        await running.workspace.interpreters.reset(name)
    return context


CONTEXTS = [list_contexts, create_context, restart_context, remove_context]
