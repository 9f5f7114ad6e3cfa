"""The warm pool: booted sandboxes, kept by tier and language in step with demand."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import structlog

from app.sandbox.backends.box import Backend
from app.sandbox.languages import LANGUAGES, Boot
from app.sandbox.program import Program
from app.sandbox.sandbox import Sandbox
from app.sandbox.tiers import LARGE, TIERS, Tier

log = structlog.get_logger()

_MAX_PER_GROUP = 32
# An idle container costs its engine far more than the budget counts.
_MAX_CONTAINERS_PER_GROUP = 8
_QUIET_SECONDS = 60
# A short call is answered before its replacement starts to boot.
_REFILL_DELAY = 0.05


class _Group:
    def __init__(self, tier: Tier, boot: Boot) -> None:
        self.tier, self.boot = tier, boot
        self.waiting: deque[Sandbox] = deque()
        self.floor = self.wanted = 0
        self.used_at = 0.0


class Pool:
    def __init__(self, backend: Backend, idle_budget: int) -> None:
        self.backend = backend
        self._budget = idle_budget
        self._groups: dict[tuple[str, str], _Group] = {}
        self._removals: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        self._shrinking = asyncio.create_task(self._shrink_when_quiet())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._shrinking.cancel()
        for group in self._groups.values():
            self._resize(group, 0)
        await asyncio.gather(*self._removals)

    @property
    def warm(self) -> dict[tuple[str, str], int]:
        return {k: sum(s.is_ready for s in group.waiting) for k, group in self._groups.items()}

    def prewarm(self) -> None:
        """Keeps one sandbox of each usual tier and language, however quiet it gets."""
        for tier in TIERS.values() if self.backend.prewarms else ():
            for name in LANGUAGES if tier != LARGE else ():
                group = self._group(tier, self.backend.languages[name].boot)
                group.floor = 1
                self._resize(group, max(group.wanted, 1))
                self._refill(group)

    @asynccontextmanager
    async def take(self, tier: Tier, boot: Boot, *, demand: bool = True) -> AsyncIterator[Sandbox]:
        """A booted sandbox, destroyed afterwards. Raises SandboxError."""
        group = self._group(tier, boot)
        while group.waiting and group.waiting[0].broken:
            self._discard(group.waiting.popleft())
        sandbox = group.waiting.popleft() if group.waiting else Sandbox(self.backend, tier, boot)
        if demand:
            group.used_at = time.monotonic()
            if not sandbox.is_ready or group.wanted < 2:
                most = _MAX_PER_GROUP if self.backend.prewarms else _MAX_CONTAINERS_PER_GROUP
                self._resize(group, min(max(group.wanted + 1, 2), most))
        loop = asyncio.get_running_loop()
        refill = loop.call_later(_REFILL_DELAY if sandbox.is_ready else 0, self._refill, group)
        try:
            if not sandbox.is_ready:
                await sandbox.ready()
            yield sandbox
        finally:
            refill.cancel()
            self._discard(sandbox, then_refill=group)

    @asynccontextmanager
    async def take_for(self, program: Program) -> AsyncIterator[Sandbox]:
        """Layers are mounted as a box is made, so none waits for a program that has them."""
        if not program.layers:
            async with self.take(program.tier, program.boot) as sandbox:
                yield sandbox
            return
        sandbox = Sandbox(self.backend, program.tier, program.boot, program.layers)
        try:
            await sandbox.ready()
            yield sandbox
        finally:
            self._discard(sandbox)

    def _group(self, tier: Tier, boot: Boot) -> _Group:
        key = (tier.name, boot.name)
        if key not in self._groups:
            self._groups[key] = _Group(tier, boot)
        return self._groups[key]

    def _resize(self, group: _Group, count: int) -> None:
        """Sets a group's size, at the cost of the least recently used if the budget is short."""
        group.wanted = count
        groups = sorted(self._groups.values(), key=lambda each: each.used_at)
        excess = sum(each.wanted * each.boot.idle_memory for each in groups) - self._budget
        for each in groups:
            while excess > 0 and each.wanted > (0 if each is group else each.floor):
                each.wanted -= 1
                excess -= each.boot.idle_memory
            while len(each.waiting) > each.wanted:
                self._discard(each.waiting.pop())

    def _refill(self, group: _Group) -> None:
        while not self._closed and len(group.waiting) < group.wanted:
            group.waiting.append(Sandbox(self.backend, group.tier, group.boot))

    def _discard(self, sandbox: Sandbox, then_refill: _Group | None = None) -> None:
        async def destroy() -> None:
            if then_refill is not None:
                await asyncio.sleep(0.005)  # Lets the answer leave first.
                self._refill(then_refill)
            try:
                await sandbox.destroy()
            except Exception:
                log.exception("sandbox_not_destroyed")

        job = asyncio.create_task(destroy())
        self._removals.add(job)
        job.add_done_callback(self._removals.discard)

    async def _shrink_when_quiet(self) -> None:
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            for group in self._groups.values():
                if time.monotonic() - group.used_at > _QUIET_SECONDS:
                    self._resize(group, max(group.floor, group.wanted // 2))
                    self._refill(group)
