"""Runs Python cells with notebook mode's own code."""

# ruff: noqa: E402

import sys

del sys.path[0]  # A user's random.py or code.py must not stand in for a module that IPython needs.

import asyncio
import io
import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tollbox_notebook as notebook  # type: ignore[import-not-found]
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
            error = _run(json.loads(line))
            if isinstance(error, KeyboardInterrupt):
                error = _cancel_awaiting_cell() or error
            report = _report(error)
            _flush()
            if os.getpid() != interpreter:  # The cell forked, and this is the child.
                os._exit(report["exit_code"])
            reports.write(f"{json.dumps(report)}\n")


main()
