"""The first process of a box that is forked. It does what supervise.sh does in any other."""

import _signal
import os
import sys
import time

SECRET_LINE = 25
_PAUSES = (0.002, 0.008, 0.03, 0.06, 0.1)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _has_written(main: str) -> bool:
    try:
        return (
            not {"home", "work"}.issuperset(os.listdir("/tmp"))
            or not {"out", main}.issuperset(os.listdir("/tmp/work"))
            or bool(os.path.islink("/tmp/work/out") or os.listdir("/tmp/work/out"))
            or any(name[0] != "." for name in os.listdir("/tmp/home"))
        )
    except OSError:
        return True


def _report(stream: int, data: bytes) -> None:
    """A program may leave a pipe non-blocking and full. A write this short is whole or nothing."""
    while True:
        try:
            os.write(stream, data)
            return
        except BlockingIOError:
            time.sleep(0.001)


def supervise(program: int, secret: bytearray, collector: str, collecting: str, main: str) -> None:
    """Never returns."""
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # Process 1 gets only signals that it handles.
    _has_written(main)  # The first time is the slowest, and now nobody waits for it.
    while (ended := os.wait())[0] != program:
        pass
    status = code if (code := os.waitstatus_to_exitcode(ended[1])) >= 0 else 128 - code
    for pause in _PAUSES:
        if not _has_children():
            break
        time.sleep(pause)
    else:
        try:  # noqa: SIM105 - contextlib would be one more module in every program's memory.
            os.kill(-1, _signal.SIGKILL)
        except ProcessLookupError:
            pass
    more = bool(collecting) and _has_written(main)
    _report(2, b"\xff" + secret)
    _report(1, b"\xff%s%d - 0 %d -\n" % (secret, status, more))
    if more:
        os.execv(sys.executable, [sys.executable, "-I", "-S", collector, collecting, main])
    os._exit(status)
