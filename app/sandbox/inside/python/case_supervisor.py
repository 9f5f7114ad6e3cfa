"""The first process of a box that runs test cases. app/sandbox/supervisor.py is its other end.

As process 1 it takes no fatal signal from a case, and it hides its memory and descriptors. A
Python case is a fork of it, so inputs and outputs pass only through BUFFER, which is then zeroed.
"""

import ctypes
import gc
import os
import select
import signal
import struct
import time
from contextlib import suppress

from case_state import State
from seeds import Seeds
from trees import content

REQUEST, FRAME, ENDING = struct.Struct("<BddIII"), struct.Struct("<BI"), struct.Struct("<B3?2d3q")
PREPARE, SPAWN, FORK = range(3)
ZEROS = bytes(2**16)
BUFFER = memoryview(BYTES := bytearray(ZEROS))
BACKGROUND_SECONDS, TICK = 0.2, 0.05
_SET_DUMPABLE, _ANY_CHILD, _CLOSE_ON_EXEC = 4, 0x40000000, 1
_prctl = ctypes.CDLL(None).prctl
_memfd_create = ctypes.CDLL(None).memfd_create  # conda-forge's Python lacks os.memfd_create.


def _counter(*files: str) -> str | None:
    """Only a container has these. The native backend reads its cgroup from outside."""
    paths = (f"/sys/fs/cgroup/{file}" for file in files)
    return next(filter(os.path.exists, paths), None)


_PEAK = _counter("memory.peak", "memory/memory.max_usage_in_bytes")
_KILLS = _counter("memory.events", "memory/memory.oom_control")
_CPU = _counter("cpuacct/cpuacct.usage", "cpu.stat")


def usage() -> tuple[int, int, int]:
    """Peak bytes, kills for want of memory, and microseconds of CPU; -1 for what is unknown."""

    def number(path: str | None, name: bytes = b"", per_unit: int = 1) -> int:
        words = content(path).split() if path else []
        if name in words:
            return int(words[words.index(name) + 1])
        return int(words[0]) // per_unit if len(words) == 1 else -1

    return number(_PEAK), number(_KILLS, b"oom_kill"), number(_CPU, b"usage_usec", 1000)


def receive(size: int) -> int:
    """A file in memory, with the host's next `size` bytes."""
    file, done = _memfd_create(b"input", _CLOSE_ON_EXEC), 0
    while done < size:
        count = os.readv(0, [BUFFER[: size - done]]) or os._exit(1)
        done += os.pwrite(file, BUFFER[:count], done)
    return file


def send(kind: int, data: bytes | memoryview) -> None:
    """Kind 1 is stdout, 2 is stderr and 0 the ending. A signal may cut a write short."""
    written = os.writev(1, [FRAME.pack(kind, len(data)), data]) - FRAME.size
    while written < len(data):
        written += os.write(1, data[written:])


def words_in(file: int) -> list[str]:
    return os.fsdecode(os.read(file, 2**20)).split("\0")[:-1]


def is_runnable() -> bool:
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{process}/task") if process != "1" else ():
                # Into BUFFER, since a case chooses its name.
                file = os.open(f"/proc/{process}/task/{thread}/stat", os.O_RDONLY)
                try:
                    size = os.readv(file, [BUFFER])
                finally:
                    os.close(file)
                if BYTES[BYTES.rfind(b")", 0, size) + 2] == ord("R"):
                    return True
    return False


class Clock:
    """As app/sandbox/clock.py, for a box whose processes the host cannot see."""

    def __init__(self, most_cpu: float, most_wall: float) -> None:
        self._most_cpu, self._most_wall, self._before = most_cpu, most_wall, usage()[2]
        self.started = self._looked = time.monotonic()
        self.asleep, self._is_within = 0.0, True

    def is_within(self, *, at_end: bool = False) -> bool:
        if (now := time.monotonic()) >= self._looked + TICK or at_end:
            self.asleep += 0 if at_end or is_runnable() else min(now - self._looked, 2 * TICK)
            awake, self._looked = now - self.started - self.asleep, now
            cpu = awake if self._before < 0 else (usage()[2] - self._before) / 1e6
            self._is_within &= cpu <= self._most_cpu and cpu + self.asleep <= self._most_wall
        return self._is_within


def relay(
    pid: int, wakeup: int, streams: dict[int, int], clock: Clock, room: int
) -> tuple[int | None, float, int]:
    """Returns the exit code, or None if it has not ended; when it ended or last printed, whichever
    was later; and the room left."""
    poll, exit_code, ended, deadline = select.poll(), None, 0.0, float("inf")
    for each in (wakeup, *streams):
        poll.register(each, select.POLLIN)
    while (
        (streams or exit_code is None)
        and room >= 0
        and time.monotonic() < deadline
        and clock.is_within()
    ):
        for ready, _ in poll.poll(TICK * 1000):
            if not (count := os.readv(ready, [BUFFER])):
                poll.unregister(ready)
                del streams[ready]
            elif ready != wakeup:
                send(streams[ready], BUFFER[: min(count, max(room, 0))])
                room, ended = room - count, ended and time.monotonic()
            elif (found := reap(pid)) is not None:
                exit_code, ended = found, time.monotonic()
                deadline = ended + BACKGROUND_SECONDS
    return exit_code, ended or time.monotonic(), room


def reap(wanted: int) -> int | None:
    """Collects every process that has ended. Returns the exit code of `wanted`, if it has."""
    exit_code = None
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == wanted:
                code = os.waitstatus_to_exitcode(child[1])
                exit_code = code if code >= 0 else 128 - code
    return exit_code


def kill_all() -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, _ANY_CHILD)


def become_case(words: int, streams: tuple[int, int, int]) -> list[str]:
    arguments = words_in(words)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, 1024)
    _prctl(_SET_DUMPABLE, 1, 0, 0, 0)
    gc.freeze()
    gc.enable()
    return arguments


def supervise() -> list[str]:
    """Returns only in a fork that is to run main.py, with that case's arguments."""
    if os.getpid() != 1 or _prctl(_SET_DUMPABLE, 0, 0, 0, 0):
        os._exit(1)
    gc.disable()
    seeds = Seeds()
    wakeup, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    environment, ignored = dict(os.environb), (signal.SIGPIPE, signal.SIGXFSZ)
    os.write(1, b"R")
    while True:
        request = receive(REQUEST.size)
        kind, most_cpu, most_wall, room, *sizes = REQUEST.unpack(os.read(request, REQUEST.size))
        words, stdin = map(receive, sizes)
        (out, its_out), (err, its_err) = os.pipe(), os.pipe()
        BUFFER[:] = ZEROS
        clock = Clock(most_cpu, most_wall)
        if kind != FORK:
            command, streams = words_in(words), enumerate((stdin, its_out, its_err))
            moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in streams]
            pid = os.posix_spawn(
                command[0], command, environment, file_actions=moves, setsigdef=ignored
            )
        elif not (pid := os.fork()):
            seeds.renew()
            return become_case(words, (stdin, its_out, its_err))
        for each in (request, words, stdin, its_out, its_err):
            os.close(each)
        exit_code, ended, room = relay(pid, wakeup, {out: 1, err: 2}, clock, room)
        kill_all()
        os.close(out)
        os.close(err)
        in_time = room < 0 or (exit_code is not None and clock.is_within(at_end=True))
        used, is_reusable = usage(), False
        with suppress(Exception):
            if kind == PREPARE:
                state = State()
            is_reusable = kind == PREPARE or state.restore()
        facts = (in_time, room < 0, is_reusable, ended - clock.started, clock.asleep, *used)
        send(0, ENDING.pack(128 + signal.SIGKILL if exit_code is None else exit_code, *facts))
