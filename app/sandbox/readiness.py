"""Which languages may be sold: those whose latest check has passed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

UNCHECKED = "the server has just started, and has not yet checked it"


class Readiness:
    def __init__(self) -> None:
        self.faults: dict[str, str] = {}
        """By language, why it is not sold now."""
        self._first_checks: dict[str, asyncio.Event] = {}
        self._wanted: set[str] = set()

    def expect(self, names: Iterable[str]) -> None:
        """Holds these back until a check of each is noted."""
        for name in names:
            self.faults[name], self._first_checks[name] = UNCHECKED, asyncio.Event()

    def next_unchecked(self) -> str | None:
        """One that a call has asked for goes first."""
        return min(self._first_checks, key=lambda name: name not in self._wanted, default=None)

    def note(self, name: str, fault: str | None) -> None:
        self.faults.pop(name, None)
        if fault:
            self.faults[name] = fault
        if first_check := self._first_checks.pop(name, None):
            first_check.set()

    async def fault(self, name: str, seconds: float) -> str | None:
        """Waits up to `seconds` for its first check."""
        if first_check := self._first_checks.get(name):
            self._wanted.add(name)
            with suppress(TimeoutError):
                await asyncio.wait_for(first_check.wait(), seconds)
        return self.faults.get(name)
