"""Starts a process without stopping other threads.

Python 3.11's subprocess keeps the interpreter's lock until the child has been scheduled and has
called exec, which on a busy machine holds up every request for milliseconds.
"""

import ctypes
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

_LIBC = ctypes.CDLL(None)
_OPAQUE = ctypes.c_long * 128  # Room for any of the C library's structures below.
_DEFAULT_SIGNALS_IN_A_NEW_SESSION = 0x04 | 0x80


def _strings(words: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))


class Child:
    """Has only the three streams that it is given, and no signal ignored. Raises OSError."""

    def __init__(self, command: list[str], environment: list[str], streams: Sequence[int]) -> None:
        actions, attributes, signals, pid = _OPAQUE(), _OPAQUE(), _OPAQUE(), ctypes.c_int()
        _LIBC.posix_spawn_file_actions_init(actions)
        for number, descriptor in enumerate(streams):
            _LIBC.posix_spawn_file_actions_adddup2(actions, descriptor, number)
        failure = _LIBC.posix_spawn_file_actions_addclosefrom_np(actions, len(streams))
        _LIBC.posix_spawnattr_init(attributes)
        _LIBC.sigfillset(signals)
        _LIBC.posix_spawnattr_setsigdefault(attributes, signals)
        _LIBC.posix_spawnattr_setflags(attributes, _DEFAULT_SIGNALS_IN_A_NEW_SESSION)
        words = _strings(command)
        failure = failure or _LIBC.posix_spawn(
            ctypes.byref(pid), words[0], actions, attributes, words, _strings(environment)
        )
        _LIBC.posix_spawn_file_actions_destroy(actions)
        if failure:
            raise OSError(failure, os.strerror(failure))
        self._pid = pid.value

    def wait(self) -> int:
        """Its exit code, or 128 plus its signal. The process id stays ours until `end`."""
        ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        assert ended is not None
        return ended.si_status + (0 if ended.si_code == os.CLD_EXITED else 128)

    def end(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
