"""Times a test case by what it does, so that a busy machine changes no verdict.

It counts CPU time, and the time for which the case sleeps: when none of its threads wants a core.
Waiting for one, which the machine has oversold, is neither.
"""

import time
from typing import Self

from msgspec import Struct

from app.sandbox.backends.box import Box
from app.sandbox.ending import Ending

_FIRST_TICK, _TICK = 0.01, 0.05


class Allowed(Struct, frozen=True):
    """In seconds."""

    cpu: float
    wall: float
    """For CPU time and sleep together."""


class Step(Struct, frozen=True):
    """One run of a test case, or of its compiler."""

    ending: Ending
    milliseconds: float
    cpu_seconds: float | None
    asleep_seconds: float
    stdout: bytes
    stderr: bytes
    lost_seconds: float = 0
    """For the new sandbox that it needed, since the case before it left something behind."""

    @property
    def busy_seconds(self) -> float:
        """Its CPU time or, where the kernel does not count that, the time that it was awake."""
        awake = self.milliseconds / 1000 - self.asleep_seconds
        return awake if self.cpu_seconds is None else self.cpu_seconds

    @property
    def cpu_milliseconds(self) -> float | None:
        return self.cpu_seconds and round(self.cpu_seconds * 1000, 2)


class Clock:
    def __init__(self, box: Box, cpu_before: float | None) -> None:
        self._box, self._cpu_before, self._started = box, cpu_before, time.perf_counter()
        self.wall = self.asleep = 0.0
        self.cpu: float | None = None

    @classmethod
    async def started(cls, box: Box) -> Self:
        return cls(box, await box.cpu_seconds())

    @property
    def tick(self) -> float:
        """Until the next reading. The first come soon, so that short sleeps count too."""
        return min(_TICK, max(_FIRST_TICK, self.wall / 2))

    async def read(self, *, is_running: bool) -> None:
        before, self.wall = self.wall, time.perf_counter() - self._started
        if is_running and not self._box.is_runnable():
            self.asleep += min(self.wall - before, 2 * _TICK)  # Any more is our own delay.
        if self._cpu_before is not None:
            self.cpu = (await self._box.cpu_seconds() or 0) - self._cpu_before

    def is_within(self, allowed: Allowed) -> bool:
        busy = self.wall - self.asleep if self.cpu is None else self.cpu
        return busy <= allowed.cpu and busy + self.asleep <= allowed.wall
