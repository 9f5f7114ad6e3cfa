"""How many sandboxes fit on this machine, and whose turn it is when they are all busy."""

import asyncio
import os
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.sandbox.cgroups import memory_ceiling
from app.sandbox.tiers import MIB, SMALLEST, Tier

# Most programs wait or end at once, so a tier's CPU is a ceiling, not a reservation.
_CPU_OVERCOMMIT = 4
_FOR_THE_SERVER = 512 * MIB
# All workspaces queue as this one caller, so together they get one caller's share.
WORKSPACES = "workspaces"


class BusyError(Exception):
    """Every sandbox is taken, and the queue is full or the wait was too long."""


class CallerBusyError(BusyError):
    """This caller already has as many calls waiting as one may."""


def slots(tier: Tier) -> int:
    return -(-tier.memory // SMALLEST.memory)


def machine_slots(idle_budget: int) -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    memory = min(memory, memory_ceiling() or memory) - _FOR_THE_SERVER - idle_budget
    by_cpu = (os.cpu_count() or 1) * _CPU_OVERCOMMIT / SMALLEST.cpu
    return max(1, int(min(memory / SMALLEST.memory, by_cpu)))


class Capacity:
    """One caller holds at most half of the slots; whoever holds least goes next."""

    def __init__(self, total: int, queue: int, queue_per_caller: int, wait: float) -> None:
        self.total = self.free = total
        self.share = total // 2
        self.queued = 0
        self._queue, self._queue_per_caller, self._wait = queue, queue_per_caller, wait
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[tuple[int, asyncio.Future[bool]]]] = {}

    def at_once(self, tier: Tier) -> int:
        """How many calls of this tier one caller may have running."""
        return max(1, self.share // slots(tier)) if slots(tier) <= self.total else 0

    @property
    def is_overrun(self) -> bool:
        return self.queued >= self._queue

    def check_room(self, caller: str) -> None:
        """Raises the BusyError that joining the queue now would."""
        if self.is_overrun:
            raise BusyError("Every sandbox is busy and the queue is full.")
        if len(self._waiting.get(caller, ())) >= self._queue_per_caller:
            raise CallerBusyError(f"You already have {self._queue_per_caller} calls waiting.")

    @asynccontextmanager
    async def hold(self, tier: Tier, caller: str, *, wait: bool = True) -> AsyncIterator[None]:
        size = slots(tier)
        if size > self.total:
            raise BusyError(f"This machine is too small for the {tier.name} tier.")
        if not self._waiting and size <= self.free and self._within_share(caller, size):
            self._take(caller, size)
        else:
            await self._queue_up(caller, size, self._wait if wait else 1)
        try:
            yield
        finally:
            self._give_back(caller, size)

    def turn_away(self) -> None:
        """Refuses everyone who is still waiting."""
        for line in self._waiting.values():
            for _, turn in line:
                if not turn.done():
                    turn.set_result(False)

    async def _queue_up(self, caller: str, size: int, seconds: float) -> None:
        self.check_room(caller)
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append((size, turn))
        self.queued += 1
        self._admit()
        try:
            await asyncio.wait([turn], timeout=seconds)
        except asyncio.CancelledError:
            if turn.done() and turn.result():
                self._give_back(caller, size)
            raise
        finally:
            if not (turn.done() and turn.result()):
                self._leave(caller, (size, turn))
                self._admit()
        if not (turn.done() and turn.result()):
            raise BusyError("No sandbox came free in time.")

    def _within_share(self, caller: str, size: int) -> bool:
        held = self._held[caller]
        return held + size <= self.share or (held == 0 and caller != WORKSPACES)

    def _take(self, caller: str, size: int) -> None:
        self.free -= size
        self._held[caller] += size

    def _give_back(self, caller: str, size: int) -> None:
        self._take(caller, -size)
        if not self._held[caller]:
            del self._held[caller]
        self._admit()

    def _leave(self, caller: str, place: tuple[int, asyncio.Future[bool]]) -> None:
        line = self._waiting[caller]
        line.remove(place)
        self.queued -= 1
        if not line:
            del self._waiting[caller]

    def _admit(self) -> None:
        while eligible := [
            caller
            for caller, line in self._waiting.items()
            if not line[0][1].done() and self._within_share(caller, line[0][0])
        ]:
            caller = min(eligible, key=lambda each: self._held[each])
            size, turn = place = self._waiting[caller][0]
            if size > self.free:
                return  # Letting smaller calls pass would starve this one.
            self._leave(caller, place)
            if caller in self._waiting:
                self._waiting[caller] = self._waiting.pop(caller)  # To the back, among equals.
            self._take(caller, size)
            turn.set_result(True)
