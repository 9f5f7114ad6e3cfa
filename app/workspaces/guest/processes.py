"""Starts programs so that they, not the guest, are first to lose the CPU or be killed."""

import asyncio
import fcntl
import os
import signal
import subprocess
import termios
from contextlib import suppress
from typing import Any

_running: dict[subprocess.Popen[bytes], asyncio.Future[int]] = {}


def start(
    command: list[str], *, on_terminal: bool = False, **options: Any
) -> tuple[int, asyncio.Future[int]]:
    """Returns the process group's id, and a future of its leader's exit code."""

    def step_back() -> None:
        os.nice(10)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        if on_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    process = subprocess.Popen(
        command,
        env=os.environ | {"TERM": "xterm-256color" if on_terminal else "dumb"},
        start_new_session=True,
        preexec_fn=step_back,  # noqa: PLW1509 - the guest has no threads
        **options,
    )
    _running[process] = asyncio.get_running_loop().create_future()
    return process.pid, _running[process]


def reap() -> None:
    """Collects exited children. asyncio would take a thread for each, out of the tier's limit."""
    for process in list(_running):
        if (code := process.poll()) is not None:
            _running.pop(process).set_result(code if code >= 0 else 128 - code)


def stop(group: int, how: signal.Signals = signal.SIGKILL) -> None:
    with suppress(OSError):
        os.killpg(group, how)
