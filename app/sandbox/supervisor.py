"""Has the first process of a box run commands, one at a time, and reads what it reports.

    request:  kind, two time limits, room for output, two sizes;  the command's words;  stdin
    reply:    frames of stdout (1) and stderr (2), then the ending (0)

inside/python/case_supervisor.py is the other end. What it sends is bounded here, not trusted.
"""

import struct
import time
from collections.abc import Sequence
from contextlib import suppress

from app.sandbox.backends.box import Usage
from app.sandbox.clock import Allowed, Step
from app.sandbox.ending import KILLED, Ending
from app.sandbox.program import WAITING_SECONDS, Stream
from app.sandbox.sandbox import Sandbox

_REQUEST, _FRAME, _ENDING = (
    struct.Struct("<BddIII"),
    struct.Struct("<BI"),
    struct.Struct("<B3?2d3q"),
)
PREPARE, SPAWN, FORK = range(3)
"""What PREPARE leaves is what every later command starts from. FORK runs main.py, unlike SPAWN in
the supervisor's own interpreter, and its words are only the arguments."""
_LARGEST_FRAME = 2**16
# The supervisor stops a command at its time limit, and then needs a moment to clean up.
_GRACE_SECONDS = 3


class _Reply:
    def __init__(self, room: int) -> None:
        self._room, self._unread = room, bytearray()
        self.printed = {1: bytearray(), 2: bytearray()}
        self.ending = b""
        self.is_over = False

    def feed(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr" or self.is_over:
            return
        self._unread += data
        self.is_over = not data
        while len(self._unread) >= _FRAME.size and not self.is_over:
            kind, size = _FRAME.unpack_from(self._unread)
            if kind > 2 or size > (min(self._room, _LARGEST_FRAME) if kind else _ENDING.size):
                self.is_over = True
            elif len(self._unread) < (end := _FRAME.size + size):
                return
            elif kind:
                self.printed[kind] += self._unread[_FRAME.size : end]
                self._room -= size
                del self._unread[:end]
            else:
                self.ending, self.is_over = bytes(self._unread[_FRAME.size : end]), True


class Supervisor:
    def __init__(self, sandbox: Sandbox, *, is_protected: bool) -> None:
        """`is_protected`: a program can neither read the first process nor use its descriptors."""
        self._sandbox, self._box, self._is_protected = sandbox, sandbox.box, is_protected
        self._seen_inside: Usage | None = None
        self.is_reusable = True
        """Whether it can run another command, with nothing left of the last case."""
        self._box.raise_priority()
        self._box.apply_cpu_limit()

    async def run(
        self, kind: int, words: Sequence[bytes], stdin: bytes, allowed: Allowed, room: int
    ) -> Step:
        box, reply = self._box, _Reply(room)
        self._sandbox.read_with(reply.feed)
        joined = b"".join(word + b"\0" for word in words)
        cpu_before, started = await box.cpu_seconds(self._seen_inside), time.perf_counter()
        box.send(
            _REQUEST.pack(kind, allowed.cpu, allowed.wall, room, len(joined), len(stdin))
            + joined
            + stdin
        )
        # Only a supervisor that a case cannot tamper with is believed about waiting for a core.
        grace = WAITING_SECONDS if self._is_protected else _GRACE_SECONDS
        await self._sandbox.until(lambda: reply.is_over, allowed.wall + grace)
        taken = time.perf_counter() - started

        exit_code, in_time, overflowed, asleep = KILLED, taken <= allowed.wall, False, 0.0
        self._seen_inside, self.is_reusable = None, False
        with suppress(struct.error):  # Without an ending, the supervisor itself was stopped.
            exit_code, on_time, overflowed, is_clean, its_own, slept, *used = _ENDING.unpack(
                reply.ending
            )
            peak, kills, cpu = (None if each < 0 else each for each in used)
            self._seen_inside = Usage(peak, bool(kills), cpu and cpu / 1e6)
            self.is_reusable = kind == PREPARE or (is_clean and self._is_protected)
            asleep = slept if self._is_protected else 0
            in_time, taken = (
                (on_time, its_own) if self._is_protected else (on_time and in_time, taken)
            )
        usage, cpu_after = (
            await box.usage(self._seen_inside),
            await box.cpu_seconds(self._seen_inside),
        )
        # The kernel's count of kills cannot be reset, and would be held against the next case.
        if usage.out_of_memory or not self.is_reusable:
            self.is_reusable = False
            await box.kill()
        ending = Ending(
            exit_code,
            in_time=in_time,
            overflowed=overflowed,
            memory_kills=int(usage.out_of_memory),
            memory_peak=usage.memory_peak,
        )
        stdout, stderr = map(bytes, reply.printed.values())
        cpu_seconds = cpu_before and cpu_after and max(0, cpu_after - cpu_before)
        return Step(ending, round(taken * 1000, 2), cpu_seconds, asleep, stdout, stderr)
