"""Runs one command, and answers when it exits, whatever it has left in the background."""

import asyncio
import errno
import json
import os
import secrets
import shutil
import signal
import subprocess
import termios
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from app.sandbox.mux import Channel

from . import paths, pipes, processes

_groups: dict[str, int] = {}  # By the name that the host gave each running command.
_spared: dict[str, set[int]] = {}
_terminals: dict[str, int] = {}


def _save(code: bytes, folder: Path | None, suffix: str, stack: ExitStack) -> Path:
    """Saves the code beside the files that it may import, or else in /tmp, or else in memory:
    the command that would make room has to run too."""
    for place in filter(None, (folder if suffix != ".sh" else None, Path("/tmp"))):
        script = place / f".exec-{secrets.token_hex(4)}{suffix}"
        stack.callback(_remove, script)
        with suppress(OSError):
            script.write_bytes(code)
            return script
    stack.callback(os.close, descriptor := os.memfd_create("code"))
    (script := Path(f"/proc/{os.getpid()}/fd/{descriptor}")).write_bytes(code)
    return script


def _remove(script: Path) -> None:
    with suppress(OSError):
        paths.unlock_for_good()
        script.unlink()


class _Command:
    """Its first message says that it has started. Output follows, and then how it ended."""

    def __init__(self, channel: Channel, name: str, output: pipes.Output) -> None:
        self._channel, self._name, self._output = channel, name, output
        self._has_started, self.in_time, self.memory_peak = False, True, 0

    async def run(self, command: list[str], seconds: float | None, **options: Any) -> int:
        await processes.MAY_CHANGE.wait()
        kills = processes.memory_kills()
        group, exited = processes.start(command, **options)
        _groups[self._name] = group

        def time_out() -> None:
            if not exited.done():
                self.in_time = False
                processes.stop_all(group)

        timer = seconds and asyncio.get_running_loop().call_later(seconds, time_out)
        closed = asyncio.create_task(self._channel.closed.wait())
        try:
            if not self._has_started:
                self._has_started = True
                await self._channel.tell(memory_kills=kills, pid=group)
            await self._output.forward(exited, closed)
        finally:
            del _groups[self._name]
            _spared.pop(self._name, None)
            closed.cancel()
            if timer:
                timer.cancel()
            if not exited.done():
                processes.stop_all(group)
        code, self.memory_peak = await exited
        return code


async def _read_json(channel: Channel, size: int) -> Any:
    sent = bytearray()
    while len(sent) < size:
        sent += await channel.receive()
    return json.loads(sent)


async def execute(
    channel: Channel,
    command: list[str],
    suffix: str,
    cwd: str,
    seconds: float | None,
    limit: int | None,
    compiling: tuple[list[str], float, str] | None = None,
    name: str = "",
    size: int = 0,
    reads: str | None = None,
) -> None:
    """The channel's first `size` bytes are JSON with `code` and `env`. The rest is what the
    program `reads`: its "stdin", or "cells" from the first of the two pipes in $CELL_PIPES.

    `compiling` is a command to run first, its seconds, and the folder that it builds in.
    """
    given, folder = await _read_json(channel, size), paths.within(paths.from_text(cwd))
    if not folder.is_dir():
        raise OSError(errno.ENOENT, "no such folder")
    with ExitStack() as stack:
        main = _save(given["code"].encode(), None if reads == "cells" else folder, suffix, stack)
        output = pipes.Output(channel, limit, stack)
        running, exit_code = _Command(channel, name, output), 0
        options: dict[str, Any] = {"cwd": folder, "stdin": subprocess.DEVNULL}
        options |= {"stdout": output.pipe(pipes.STDOUT), "stderr": output.pipe(pipes.STDERR)}
        if compiling:
            compiler, its_seconds, build = compiling
            os.mkdir(build)
            stack.callback(shutil.rmtree, build, ignore_errors=True)
            exit_code = await running.run([*compiler, str(main)], its_seconds, **options)
        if reads == "stdin":
            options["stdin"] = pipes.input_from(channel, stack)
        elif reads == "cells":
            options["pass_fds"] = pipes.input_from(channel, stack), output.pipe(pipes.REPORT)
            given["env"]["CELL_PIPES"] = ",".join(map(str, options["pass_fds"]))
        if has_run := not (exit_code or output.has_overflowed):
            options["env"] = given["env"]
            exit_code = await running.run([*command, str(main)], seconds, **options)
    await channel.tell(
        exit_code=exit_code,
        has_run=has_run,
        in_time=running.in_time,
        overflowed=output.has_overflowed,
        memory_kills=processes.memory_kills(),
        memory_peak=running.memory_peak,
    )


async def run_program(
    channel: Channel,
    name: str,
    size: int,
    seconds: float,
    has_stdin: bool,
    window: list[int] | None,
) -> None:
    """Runs the `command` in the first `size` bytes as it is, in any folder. With the rows and
    columns of a `window`, it runs on a terminal, whose screen comes as stdout."""
    given = await _read_json(channel, size)
    if not os.path.isdir(given["cwd"]):
        raise OSError(errno.ENOTDIR, "no such folder")
    with ExitStack() as stack:
        running = _Command(channel, name, output := pipes.Output(channel, None, stack))
        if window:
            ends = os.openpty()
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), output.pipe(pipes.STDOUT, ends))
            pipes.feed(channel, os.dup(ends[0]), stack)
            _terminals[name] = ends[0]
            stack.callback(_terminals.pop, name)
            termios.tcsetwinsize(ends[0], (window[0], window[1]))
        else:
            streams = {"stdout": output.pipe(pipes.STDOUT), "stderr": output.pipe(pipes.STDERR)}
            streams["stdin"] = pipes.input_from(channel, stack) if has_stdin else subprocess.DEVNULL
        options = {"cwd": given["cwd"], "on_terminal": bool(window)}
        options["env"] = {"PWD": given["cwd"]} | given["env"]
        exit_code = await running.run(given["command"], seconds, **options, **streams)
    await channel.tell(exit_code=exit_code, in_time=running.in_time)


async def resize(channel: Channel, name: str, rows: int, columns: int) -> None:
    if name in _terminals:
        termios.tcsetwinsize(_terminals[name], (rows, columns))
    await channel.tell()


async def spare_processes(_: Channel, name: str) -> None:
    """From now on, an interrupt of that interpreter passes over what it has started so far."""
    if name in _groups:
        _spared[name] = processes.in_session(_groups[name]).keys() - {_groups[name]}


async def send_signal(_: Channel, name: str, number: int) -> None:
    if name in _spared and number == signal.SIGINT:
        processes.interrupt(_groups[name], _spared[name])
    elif name in _groups:
        processes.stop_all(_groups[name], signal.Signals(number))
