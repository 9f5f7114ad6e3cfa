"""Starts a sandbox's first process with nothing of the server's but the streams it is given."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path


class Child:
    """Raises OSError."""

    def __init__(self, command: list[str], environment: list[str], streams: Sequence[int]) -> None:
        stdin, stdout, stderr = streams
        self._process = subprocess.Popen(
            # A signal that the server ignores, as under nohup, would be ignored by programs too.
            ["/usr/bin/env", "--default-signal", *command],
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
