"""Starts programs so that they, not the guest, are first to lose the CPU or be killed."""

import asyncio
import errno
import fcntl
import os
import re
import signal
import subprocess
import termios
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple


class Exit(NamedTuple):
    code: int
    memory_peak: int
    """Of the largest among the process and the descendants that were waited for."""


_running: dict[subprocess.Popen[bytes], asyncio.Future[Exit]] = {}
MAY_CHANGE = asyncio.Event()
"""Clear while all is held still. Whatever starts a program or changes a file waits for it."""
MAY_CHANGE.set()
_STOPPING_SECONDS = 10


def start(
    command: list[str], *, on_terminal: bool = False, **options: Any
) -> tuple[int, asyncio.Future[Exit]]:
    """Returns the process group's id, and a future of its leader's exit.

    The option `env` has variables to add to the guest's own.
    """

    def step_back() -> None:
        os.nice(10)
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        if on_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    given = options.pop("env", {})
    process = subprocess.Popen(
        command,
        env=os.environ | {"TERM": "xterm-256color" if on_terminal else "dumb"} | given,
        start_new_session=True,
        preexec_fn=step_back,  # noqa: PLW1509 - the guest has no threads
        **options,
    )
    _running[process] = asyncio.get_running_loop().create_future()
    return process.pid, _running[process]


def reap() -> None:
    """Collects exited children. asyncio would take a thread for each, out of the tier's limit."""
    for process in list(_running):
        has_exited, status, usage = os.wait4(process.pid, os.WNOHANG)
        if has_exited:
            code = process.returncode = os.waitstatus_to_exitcode(status)
            ended = Exit(code if code >= 0 else 128 - code, usage.ru_maxrss * 1024)
            _running.pop(process).set_result(ended)


def stop(group: int, how: signal.Signals = signal.SIGKILL) -> None:
    with suppress(OSError):
        os.killpg(group, how)


def in_session(leader: int) -> dict[int, int]:
    """The processes of its session, each with its group."""
    found = {}
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(process) == leader:
                found[process] = os.getpgid(process)
    return found


def stop_all(leader: int, how: signal.Signals = signal.SIGKILL) -> None:
    """Also the other groups of its session: `timeout`, for one, makes its own."""
    others = set(in_session(leader).values()) - {leader}
    # The leader goes first: if it saw its child die, it could run on or exit with 0.
    for group in (leader, *others):
        stop(group, how)


def interrupt(leader: int, spared: set[int]) -> None:
    """Sends SIGINT to its session, but for the `spared` processes and their descendants."""
    passed_over = set(spared)
    for process in sorted(in_session(leader)):  # A parent has the lower id.
        with suppress(OSError), open(f"/proc/{process}/stat", "rb") as facts:
            if passed_over & {process, int(facts.read().rpartition(b")")[2].split()[1])}:
                passed_over.add(process)
            else:
                os.kill(process, signal.SIGINT)


def _is_still(process: int) -> bool:
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            with suppress(OSError), open(f"/proc/{process}/task/{thread}/stat", "rb") as facts:
                if facts.read().rpartition(b")")[2].split()[0] not in b"TtZX":
                    return False
    return True


@asynccontextmanager
async def held_still() -> AsyncIterator[None]:
    """Stops every program. A parent stops first and goes on last, so no shell sees its job stop."""
    seen, stopped = {1, os.getpid(), os.getppid()}, []
    deadline = time.monotonic() + _STOPPING_SECONDS
    MAY_CHANGE.clear()
    try:
        while new := sorted(set(map(int, filter(str.isdigit, os.listdir("/proc")))) - seen):
            seen.update(new)
            for process in (each for each in new if not _is_still(each)):
                stopped.append(process)
                with suppress(OSError):
                    os.kill(process, signal.SIGSTOP)
                while not _is_still(process):
                    if time.monotonic() > deadline:
                        raise OSError(errno.EBUSY, "a program does not stop")
                    await asyncio.sleep(0.001)
        yield
    finally:
        for process in reversed(stopped):
            with suppress(OSError):
                os.kill(process, signal.SIGCONT)
        MAY_CHANGE.set()


def memory_kills() -> int:
    """How many processes the kernel has killed for memory. Only a container shows its cgroup."""
    for name in ("memory.events", "memory/memory.oom_control"):
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as counts:
            return sum(map(int, re.findall(r"^oom_kill (\d+)", counts.read(), re.MULTILINE)))
    return 0
