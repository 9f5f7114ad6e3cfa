"""Runs Python cells with notebook mode's own code."""

# ruff: noqa: E402

import sys

del sys.path[0]  # A user's random.py or code.py must not stand in for a module that IPython needs.

import asyncio
import base64
import io
import json
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, Any

import tollbox_notebook as notebook  # type: ignore[import-not-found]
import tollbox_show  # type: ignore[import-not-found]
from IPython.core.async_helpers import get_asyncio_loop  # type: ignore[import-not-found]

_LONGEST_TEXT = 20_000
# A wrapper that is collected closes what it wraps, as when a cell that made one runs again.
_outputs: dict[int, Any] = {}


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        yield
    finally:
        signal.signal(signal.SIGINT, lambda *_: None)


def _cancel_awaiting_cell() -> BaseException | None:
    """An interrupt only stops the event loop, and the cell would go on at the next `await`.

    Returns what its clean-up raises.
    """
    loop, shell, raised = get_asyncio_loop(), notebook.shell, None
    usual = shell.custom_exceptions, shell.CustomTB
    shell.custom_exceptions, shell.CustomTB = (asyncio.CancelledError,), lambda *_: None
    for task in asyncio.all_tasks(loop):
        while getattr(task.get_coro(), "__name__", "") == "run_cell_async" and task.cancel():
            with suppress(asyncio.CancelledError, KeyboardInterrupt), _interruptible():
                raised = loop.run_until_complete(task).error_in_exec
    shell.custom_exceptions, shell.CustomTB = usual
    return raised if isinstance(raised, Exception) else None


def _flush() -> None:
    """Sends what a script's exit would send: the buffers that a cell put before its output."""
    named = [it for it in notebook.shell.user_ns.copy().values() if issubclass(type(it), io.IOBase)]
    for stream in (*named, sys.stdout, sys.stderr):
        with suppress(Exception):
            if stream.fileno() in (1, 2):
                _outputs[id(stream)] = stream
    for stream in (sys.stdout, sys.stderr, *reversed(_outputs.values())):
        with suppress(Exception):
            stream.flush()


class _Display:
    """Reports what a cell shows, in place of printing it or saving it under out/."""

    def __init__(self, reports: IO[str], most: int) -> None:
        self._reports, self._most = reports, most

    def show(self, data: dict[str, Any], *_: object, is_result: bool = False, **__: object) -> None:
        self.show_figures()
        self._report(data, is_result)

    def show_result(self, data: dict[str, Any], *_: object) -> None:
        value = notebook.shell.user_ns.get("_")
        with suppress(Exception):
            if isinstance(value, dict | list):
                data["application/json"] = json.loads(json.dumps(value, allow_nan=False))
            elif type(value).__name__ == "DataFrame":
                table = json.loads(value.to_json(orient="columns", date_format="iso"))
                data["columns"] = {name: list(cells.values()) for name, cells in table.items()}
        self.show(data, is_result=True)

    def show_figures(self) -> None:
        for name in sorted(os.listdir(tollbox_show.OUT), key=lambda each: (len(each), each)):
            with open(path := f"{tollbox_show.OUT}/{name}", "rb") as file:
                content = file.read()
            os.unlink(path)
            kind, shown = (
                ("image/png", content) if name.endswith(".png") else ("text/html", content.decode())
            )
            self._report({"text/plain": "<Figure>", kind: shown}, False)

    def _report(self, data: dict[str, Any], is_result: bool) -> None:
        kept, room = {}, self._most
        for kind, it in data.items():
            value = base64.b64encode(it).decode() if isinstance(it, bytes) else it
            if (size := len(json.dumps(value, default=str))) > room:
                print(f"A result's {kind} is left out: it is too large.", file=sys.stderr)
            else:
                kept[kind], room = value, room - size
        _flush()
        text = json.dumps({"shown": kept, "is_result": is_result}, default=str, ensure_ascii=False)
        self._reports.write(f"{text.encode(errors='replace').decode()}\n")


@contextmanager
def _displaying(display: _Display, env: dict[str, str]) -> Iterator[None]:
    """It also takes the cell's variables back."""
    shell, out, before = notebook.shell, tollbox_show.OUT, {it: os.getenv(it) for it in env}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tollbox_show.OUT = folder
        shell.display_pub.publish = display.show
        shell.displayhook.write_format_data = display.show_result
        try:
            yield
            with suppress(OSError):
                display.show_figures()
        finally:
            del shell.display_pub.publish, shell.displayhook.write_format_data
            tollbox_show.OUT = out
            for name, value in before.items():
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _run(cell: dict[str, Any]) -> BaseException | None:
    try:
        with _interruptible():
            os.environ.update(cell["env"])
            if cell["cwd"]:
                os.chdir(cell["cwd"])
            result = notebook.run_cell(cell["code"])
    except BaseException as error:
        notebook.shell.showtraceback(exception_only=True)
        # A figure that cannot be drawn would stay open, and fail every later cell too.
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
        return error
    raised: BaseException | None = result.error_before_exec or result.error_in_exec
    return raised


def _report(error: BaseException | None) -> dict[str, Any]:
    code = error.code or 0 if isinstance(error, SystemExit) else int(error is not None)
    if not code:
        return {"exit_code": 0}
    message = ""
    with suppress(Exception):
        message = str(error)
    texts = {
        "name": type(error).__name__,
        "message": message[:_LONGEST_TEXT],
        "traceback": notebook.shell.last_traceback[-_LONGEST_TEXT:],
    }
    exception = {key: text.encode(errors="replace").decode() for key, text in texts.items()}
    return {"exit_code": code % 256 if isinstance(code, int) else 1, "exception": exception}


def main() -> None:
    reading, writing = map(int, os.environ.pop("CELL_PIPES").split(","))
    for descriptor in (reading, writing):
        os.set_inheritable(descriptor, False)
    notebook.prepare()
    sys.path.insert(0, "")
    _flush()
    interpreter = os.getpid()
    signal.signal(signal.SIGINT, lambda *_: None)
    with open(reading, "rb") as cells, open(writing, "w", buffering=1) as reports:
        print("{}", file=reports)
        for line in filter(bytes.strip, cells):
            cell = json.loads(line)
            display = _Display(reports, cell["most_shown"])
            with _displaying(display, cell["env"]) if cell["most_shown"] else nullcontext():
                error = _run(cell)
            if isinstance(error, KeyboardInterrupt):
                error = _cancel_awaiting_cell() or error
            report = _report(error)
            _flush()
            if os.getpid() != interpreter:  # The cell forked, and this is the child.
                os._exit(report["exit_code"])
            reports.write(f"{json.dumps(report)}\n")


main()
