"""How many sandboxes fit on this machine, and whose turn it is when they are all busy."""

import asyncio
import math
import os
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.sandbox.backends.cgroups import memory_ceiling
from app.sandbox.tiers import SMALLEST, TIERS, Tier
from app.units import MIB

# Most programs wait or end at once, so a tier's CPU is a ceiling, not a reservation.
_CPU_OVERCOMMIT = 4
_FOR_THE_SERVER = 512 * MIB
# The server holds each running program's output, up to twice.
_OUTPUT_PER_SLOT = 4 * MIB
# All workspaces queue as this one caller, so together they get one caller's share.
WORKSPACES = "workspaces"
FETCHES = "fetches"
"""The same, for the boxes that fetch packages."""


class BusyError(Exception):
    """Every sandbox is taken, and the queue is full or the wait was too long."""


class CallerBusyError(BusyError):
    """This caller already has as many calls waiting as one may."""


def machine_slots(idle_budget: int) -> tuple[int, int]:
    """Their number, and the memory of each, which is more where the cores are what is short."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    memory = min(memory, memory_ceiling() or memory) - _FOR_THE_SERVER - idle_budget
    by_cpu = (os.cpu_count() or 1) * _CPU_OVERCOMMIT / SMALLEST.cpu
    total = max(1, int(min(memory / (SMALLEST.memory + _OUTPUT_PER_SLOT), by_cpu)))
    return total, max(SMALLEST.memory, memory // total - _OUTPUT_PER_SLOT)


class _Call:
    def __init__(self, caller: str, size: int) -> None:
        self.caller, self.size = caller, size
        self.admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.passed: list[_Call] = []
        """The larger calls that it went ahead of."""
        self.passed_by = 0
        """The slots now held by calls that went ahead of it."""

    @property
    def is_admitted(self) -> bool:
        return self.admitted.done() and self.admitted.result()


class Capacity:
    """One caller holds at most half of the slots; whoever holds least goes next.

    A call that fits passes a larger one that does not, but only for as long as the larger one
    would not fit anyway. From then on, the slots that come free are kept for it.
    """

    def __init__(
        self,
        total: int,
        queue: int,
        queue_per_caller: int,
        wait: float,
        slot_memory: int = SMALLEST.memory,
    ) -> None:
        self.total = self.free = total
        self.slot_memory = slot_memory
        self.share = total // 2
        self.tiers = {name: tier for name, tier in TIERS.items() if self.slots(tier) <= total}
        """Those that a run can have here, smallest first. No other is offered."""
        self.workspace_tiers = [
            name for name, tier in TIERS.items() if self.slots(tier) <= self.share
        ]
        self.wait = wait
        self.queued = 0
        self._was_full = False
        self._queue, self._queue_per_caller = queue, queue_per_caller
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[_Call]] = {}

    def slots(self, tier: Tier) -> int:
        return math.ceil(max(tier.memory / self.slot_memory, tier.cpu / SMALLEST.cpu))

    def at_once(self, tier: Tier) -> int:
        """How many calls of this tier one caller may have running."""
        return max(1, self.share // self.slots(tier)) if self.slots(tier) <= self.total else 0

    @property
    def is_overrun(self) -> bool:
        """From when the queue fills until an eighth of it is free. If it opened for each free
        place, many calls would read the ledger and then find that place taken."""
        room = self._queue - self.queued
        self._was_full = room <= 0 or (self._was_full and room < self._queue // 8)
        return self._was_full

    def check_room(self, caller: str) -> None:
        """Raises BusyError if the caller could not join the queue now."""
        if self.is_overrun:
            raise BusyError("Every sandbox is busy and the queue is full.")
        if len(self._waiting.get(caller, ())) >= self._queue_per_caller:
            raise CallerBusyError(f"You already have {self._queue_per_caller} calls waiting.")

    @asynccontextmanager
    async def hold(self, tier: Tier, caller: str, *, wait: bool = True) -> AsyncIterator[None]:
        """Holds a tier's slots. Without `wait`, it queues for one second at most."""
        call = _Call(caller, self.slots(tier))
        if call.size > self.total:
            raise BusyError(f"This machine is too small for the {tier.name} tier.")
        self.check_room(caller)
        self._waiting.setdefault(caller, deque()).append(call)
        self.queued += 1
        try:
            self._admit()
            if not call.admitted.done():
                await asyncio.wait([call.admitted], timeout=self.wait if wait else 1)
            if not call.is_admitted:
                raise BusyError("No sandbox came free in time.")
            yield
        finally:
            if call.is_admitted:
                self._count(call, -call.size)
            else:
                self._dequeue(call)
            self._admit()

    def turn_away(self) -> None:
        """Refuses everyone who is still waiting."""
        for line in self._waiting.values():
            for call in line:
                if not call.admitted.done():
                    call.admitted.set_result(False)

    def _admit(self) -> None:
        while call := self._next():
            self._dequeue(call)
            if call.caller in self._waiting:  # To the back, among equals.
                self._waiting[call.caller] = self._waiting.pop(call.caller)
            self._count(call, call.size)
            call.admitted.set_result(True)

    def _next(self) -> _Call | None:
        firsts = (line[0] for line in self._waiting.values())
        eligible = [call for call in firsts if not call.admitted.done() and self._in_share(call)]
        too_large: list[_Call] = []
        for call in sorted(eligible, key=lambda each: self._held[each.caller]):
            if call.size <= self.free:
                call.passed = too_large
                return call
            if call.size <= self.free + call.passed_by:
                return None
            too_large.append(call)
        return None

    def _in_share(self, call: _Call) -> bool:
        held = self._held[call.caller]
        return held + call.size <= self.share or (held == 0 and call.caller != WORKSPACES)

    def _count(self, call: _Call, taken: int) -> None:
        self.free -= taken
        self._held[call.caller] += taken
        if not self._held[call.caller]:
            del self._held[call.caller]
        for larger in call.passed:
            larger.passed_by += taken

    def _dequeue(self, call: _Call) -> None:
        line = self._waiting[call.caller]
        line.remove(call)
        self.queued -= 1
        if not line:
            del self._waiting[call.caller]
