"""Starts a sandbox's first process with nothing of the server's but the streams it is given."""

import functools
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

# An ignored signal is inherited, as from nohup. subprocess resets only those that Python ignores.
_RESET_BY_SUBPROCESS = {signal.SIGPIPE, signal.SIGXFSZ}


@functools.cache
def _ignores_signals() -> bool:
    others = signal.valid_signals() - _RESET_BY_SUBPROCESS
    return any(signal.getsignal(number) == signal.SIG_IGN for number in others)


class Child:
    """Raises OSError."""

    def __init__(self, command: list[str], environment: list[str], streams: Sequence[int]) -> None:
        reset = ["/usr/bin/env", "--default-signal"] if _ignores_signals() else []
        stdin, stdout, stderr = streams
        self._process = subprocess.Popen(
            [*reset, *command],
            env=dict(each.split("=", 1) for each in environment),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

    def is_or_started(self, pid: int) -> bool:
        """Raises OSError if that process is gone."""
        after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
        return self._process.pid in (pid, int(after_name.split()[1]))

    def wait(self) -> int:
        """Its exit code, or 128 plus its signal. The process id stays ours until `end`."""
        ended = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        assert ended is not None
        return ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
