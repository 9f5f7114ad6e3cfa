"""The warm pool: booted sandboxes, kept by tier and language in step with demand."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import structlog

from app.sandbox.box import Backend
from app.sandbox.languages import LANGUAGES, Boot
from app.sandbox.sandbox import Sandbox
from app.sandbox.tiers import TIERS, Tier

log = structlog.get_logger()

_MOST_OF_A_KIND = 8
_COOL_SECONDS = 60
# A short call is answered before its replacement starts to boot.
_REFILL_DELAY = 0.05


class _Shelf:
    def __init__(self, tier: Tier, boot: Boot) -> None:
        self.tier, self.boot = tier, boot
        self.waiting: deque[Sandbox] = deque()
        self.floor = self.wanted = 0
        self.used_at = 0.0


class Pool:
    def __init__(self, backend: Backend, idle_budget: int) -> None:
        self.backend = backend
        self._budget = idle_budget
        self._shelves: dict[tuple[str, str], _Shelf] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._closed = False

    async def __aenter__(self) -> Self:
        self._cooling = asyncio.create_task(self._cool())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._cooling.cancel()
        for shelf in self._shelves.values():
            self._want(shelf, 0)
        await asyncio.gather(*self._chores)

    @property
    def warm(self) -> dict[tuple[str, str], int]:
        return {k: sum(s.is_ready for s in shelf.waiting) for k, shelf in self._shelves.items()}

    def prewarm(self) -> None:
        """Keeps one sandbox of every language and tier, however quiet it gets."""
        for tier in TIERS.values() if self.backend.prewarms else ():
            for language in LANGUAGES.values():
                shelf = self._shelf(tier, language.boot)
                shelf.floor = 1
                self._want(shelf, max(shelf.wanted, 1))
                self._refill(shelf)

    @asynccontextmanager
    async def take(self, tier: Tier, boot: Boot, *, demand: bool = True) -> AsyncIterator[Sandbox]:
        """A booted sandbox, destroyed afterwards. Raises SandboxError."""
        shelf = self._shelf(tier, boot)
        while shelf.waiting and shelf.waiting[0].broken:
            self._discard(shelf.waiting.popleft())
        sandbox = shelf.waiting.popleft() if shelf.waiting else Sandbox(self.backend, tier, boot)
        if demand:
            shelf.used_at = time.monotonic()
            if not sandbox.is_ready or shelf.wanted < 2:
                self._want(shelf, min(max(shelf.wanted + 1, 2), _MOST_OF_A_KIND))
        loop = asyncio.get_running_loop()
        refill = loop.call_later(_REFILL_DELAY if sandbox.is_ready else 0, self._refill, shelf)
        try:
            await sandbox.ready()
            yield sandbox
        finally:
            refill.cancel()
            self._discard(sandbox, then_refill=shelf)

    def _shelf(self, tier: Tier, boot: Boot) -> _Shelf:
        key = (tier.name, boot.name)
        if key not in self._shelves:
            self._shelves[key] = _Shelf(tier, boot)
        return self._shelves[key]

    def _want(self, shelf: _Shelf, count: int) -> None:
        """Sets a shelf's size, at the cost of the least recently used if the budget is short."""
        shelf.wanted = count
        shelves = sorted(self._shelves.values(), key=lambda each: each.used_at)
        excess = sum(each.wanted * each.boot.idle_memory for each in shelves) - self._budget
        for each in shelves:
            while excess > 0 and each.wanted > (0 if each is shelf else each.floor):
                each.wanted -= 1
                excess -= each.boot.idle_memory
            while len(each.waiting) > each.wanted:
                self._discard(each.waiting.pop())

    def _refill(self, shelf: _Shelf) -> None:
        while not self._closed and len(shelf.waiting) < shelf.wanted:
            shelf.waiting.append(Sandbox(self.backend, shelf.tier, shelf.boot))

    def _discard(self, sandbox: Sandbox, then_refill: _Shelf | None = None) -> None:
        async def destroy() -> None:
            if then_refill is not None:
                await asyncio.sleep(0.005)  # Lets the answer leave first.
                self._refill(then_refill)
            try:
                await sandbox.destroy()
            except Exception:
                log.exception("sandbox_not_destroyed")

        chore = asyncio.create_task(destroy())
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _cool(self) -> None:
        while True:
            await asyncio.sleep(_COOL_SECONDS)
            for shelf in self._shelves.values():
                if time.monotonic() - shelf.used_at > _COOL_SECONDS:
                    self._want(shelf, max(shelf.floor, shelf.wanted // 2))
                    self._refill(shelf)
