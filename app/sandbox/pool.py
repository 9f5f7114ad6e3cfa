"""The warm pool: booted sandboxes, kept by tier and language in step with demand.

Anyone may take from a shared group. A payer who comes back for Python gets a group of their own,
whose sandboxes are copies of a template, while the budget has room for it.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Self

import structlog
from msgspec import Struct

from app.concurrency import BackgroundTasks
from app.sandbox.backends.box import Backend
from app.sandbox.backends.native import Native
from app.sandbox.backends.templates import Template
from app.sandbox.languages import LANGUAGES, Boot
from app.sandbox.program import Layer, SandboxError
from app.sandbox.sandbox import Sandbox, spec_of
from app.sandbox.tiers import LARGE, TIERS, Tier
from app.units import MIB

log = structlog.get_logger()

_MAX_PER_GROUP, _MAX_COPIES = 32, 4
# An idle container costs its engine far more than the budget counts.
_MAX_CONTAINERS_PER_GROUP = 8
_QUIET_SECONDS, _BUSY_SECONDS, _RETRY_SECONDS = 60, 10, 30
# A short call is answered before its replacement starts to boot.
_REFILL_DELAY = 0.05
_TEMPLATE_MEMORY, _COPY_MEMORY = 4 * MIB, 6 * MIB
_TEMPLATES_SHARE = 0.75


class _Kind(Struct, frozen=True):
    tier: Tier
    boot: Boot
    layers: tuple[Layer, ...] = ()
    payer: str | None = None


class _Group:
    def __init__(self, kind: _Kind) -> None:
        self.kind = kind
        self.waiting: deque[Sandbox] = deque()
        self.floor = self.wanted = 0
        self.used_at = 0.0
        self.template: Template | None = None
        self.holders = 0
        """The calls that keep its template, whatever the budget."""
        self.failed_at = -math.inf

    def memory(self, count: int) -> int:
        own = self.kind.boot.idle_memory
        if self.kind.payer and count:
            return own + _TEMPLATE_MEMORY + count * (_COPY_MEMORY + own // 10)
        return count * own

    @property
    def has_failed(self) -> bool:
        return time.monotonic() - self.failed_at < _RETRY_SECONDS

    @property
    def is_busy_template(self) -> bool:
        return bool(self.template) and time.monotonic() - self.used_at < _BUSY_SECONDS


class Pool:
    def __init__(self, backend: Backend, idle_budget: int) -> None:
        self.backend = backend
        self._budget = idle_budget
        self._groups: dict[_Kind, _Group] = {}
        self._filled: set[_Group] = set()
        """Those that take memory."""
        self._removals = BackgroundTasks()
        self._closed = False

    async def __aenter__(self) -> Self:
        self._shrinking = asyncio.create_task(self._shrink_when_quiet())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed = True
        self._shrinking.cancel()
        for group in list(self._filled):
            self._resize(group, 0)
        await self._removals.finish()

    @property
    def warm(self) -> dict[tuple[str, str], int]:
        counts: Counter[tuple[str, str]] = Counter()
        for kind, group in self._groups.items():
            counts[kind.tier.name, kind.boot.name] += sum(it.is_ready for it in group.waiting)
        return dict(counts)

    def prewarm(self) -> None:
        """Keeps one sandbox of each usual tier and language, however quiet it gets."""
        for tier in TIERS.values() if self.backend.prewarms else ():
            for name in LANGUAGES if tier != LARGE else ():
                group = self._group(_Kind(tier, self.backend.languages[name].boot))
                group.floor = 1
                self._resize(group, max(group.wanted, 1))
                self._refill(group)

    @contextmanager
    def expecting_many(self, tier: Tier, boot: Boot, payer: str) -> Iterator[None]:
        """Meanwhile, this payer's sandboxes of that kind come from a template if any can."""
        (group := self._group(_Kind(tier, boot, (), payer))).holders += 1
        try:
            yield
        finally:
            group.holders -= 1
            may_stay = group.holders or self._has_room_for(group)
            self._resize(group, group.wanted if may_stay else 0)

    @asynccontextmanager
    async def take(
        self,
        tier: Tier,
        boot: Boot,
        layers: tuple[Layer, ...] = (),
        payer: str | None = None,
        *,
        demand: bool = True,
    ) -> AsyncIterator[Sandbox]:
        """A booted sandbox, destroyed afterwards. Raises SandboxError."""
        group = shared = self._group(_Kind(tier, boot, layers))
        if payer and boot.is_python and not layers and isinstance(self.backend, Native):
            group = self._own_or(shared, self._group(_Kind(tier, boot, (), payer)))
        try:
            sandbox = await self._booted(group, demand=demand)
        except SandboxError as error:
            if group is shared:
                raise
            self._give_up_template(group, str(error))
            sandbox = await self._booted(group := shared, demand=demand)
        refill = asyncio.get_running_loop().call_later(_REFILL_DELAY, self._refill, group)
        try:
            yield sandbox
        finally:
            refill.cancel()
            self._remove(sandbox.destroy, then_refill=group)

    async def _booted(self, group: _Group, *, demand: bool) -> Sandbox:
        while group.waiting and group.waiting[0].broken:
            self._remove(group.waiting.popleft().destroy)
        sandbox = group.waiting.popleft() if group.waiting else self._new(group)
        if demand:
            group.used_at = time.monotonic()
            most = _MAX_PER_GROUP if self.backend.prewarms else _MAX_CONTAINERS_PER_GROUP
            most = _MAX_COPIES if group.template else most
            if (not sandbox.is_ready or group.wanted < 2) and group.wanted < most:
                self._resize(group, max(group.wanted + 1, 2))
        if not sandbox.is_ready:
            self._refill(group)
            try:
                await sandbox.ready()
            except BaseException:
                self._remove(sandbox.destroy)
                raise
        return sandbox

    def _own_or(self, shared: _Group, own: _Group) -> _Group:
        is_back, own.used_at = bool(own.used_at), time.monotonic()
        if own.template and own.template.is_broken:
            self._give_up_template(own, own.template.said.decode(errors="replace"))
        is_due = not (own.template or own.has_failed or self._closed)
        if is_due and (own.holders or (is_back and self._has_room_for(own))):
            assert isinstance(self.backend, Native)
            own.template = Template(
                self.backend, spec_of(self.backend, own.kind.tier, own.kind.boot)
            )
            self._resize(own, 2)
            self._refill(own)
        is_shared_sooner = bool(shared.waiting) and shared.waiting[0].is_ready
        return own if own.template and (own.template.is_ready or not is_shared_sooner) else shared

    def _has_room_for(self, group: _Group) -> bool:
        """Busy templates do not take turns, since each would be gone before its next call."""
        busy = {group, *(each for each in self._filled if each.is_busy_template)}
        return sum(each.memory(_MAX_COPIES) for each in busy) <= self._budget * _TEMPLATES_SHARE

    def _give_up_template(self, group: _Group, reason: str) -> None:
        log.warning("template_failed", reason=reason)
        group.failed_at = time.monotonic()
        self._resize(group, 0)

    def _group(self, kind: _Kind) -> _Group:
        return self._groups.get(kind) or self._groups.setdefault(kind, _Group(kind))

    def _new(self, group: _Group) -> Sandbox:
        kind = group.kind
        return Sandbox(self.backend, kind.tier, kind.boot, kind.layers, group.template)

    def _resize(self, group: _Group, count: int) -> None:
        """Sets a group's size, at the cost of the least recently used if the budget is short."""
        group.wanted = count
        self._filled.add(group)
        groups = sorted(self._filled, key=lambda each: (each.is_busy_template, each.used_at))
        excess = sum(each.memory(each.wanted) for each in groups) - self._budget
        for each in groups:
            while excess > 0 and each.wanted > (0 if each is group else each.floor):
                excess -= each.memory(each.wanted) - each.memory(each.wanted - 1)
                each.wanted -= 1
            while len(each.waiting) > each.wanted:
                self._remove(each.waiting.pop().destroy)
            if not each.wanted and (each.has_failed or not each.holders):
                self._filled.discard(each)
                if each.template:
                    self._remove(each.template.close)
                    each.template = None

    def _refill(self, group: _Group) -> None:
        while not self._closed and len(group.waiting) < group.wanted:
            group.waiting.append(self._new(group))

    def _remove(
        self, destroy: Callable[[], Awaitable[None]], then_refill: _Group | None = None
    ) -> None:
        async def remove() -> None:
            if then_refill is not None:
                await asyncio.sleep(0 if then_refill.holders else 0.005)  # The answer leaves first.
                self._refill(then_refill)
            try:
                await destroy()
            except Exception:
                log.exception("sandbox_not_destroyed")

        self._removals.start(remove())

    async def _shrink_when_quiet(self) -> None:
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            for kind, group in list(self._groups.items()):
                if time.monotonic() - group.used_at > _QUIET_SECONDS and not group.holders:
                    self._resize(group, max(group.floor, group.wanted // 2))
                    self._refill(group)
                    if not group.wanted and (kind.payer or kind.layers):
                        del self._groups[kind]
