"""A sandbox while it runs, and the orders by which its key's credit pays for that."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from app.compat.e2b.rows import Sandbox
from app.compat.e2b.wire import HOME
from app.feature import Core
from app.payments.claim import Claim
from app.payments.order import Fulfilled, Order, Work
from app.workspaces.pricing import price_of
from app.workspaces.workspace import Workspace
from tollbox.contract.errors import ApiError

SLICE_SECONDS = 300
_CHECK_SECONDS = 0.25
_MOST_HELD = 1 / 8
"""Of the credit, so that the key's other sandboxes and calls find some."""


def rate_of(core: Core, workspace: Workspace) -> float:
    """For each second, in USDC's units."""
    return price_of(core.settings, workspace.tier) / (core.settings.workspace_minutes * 60)


class Running:
    def __init__(self, core: Core, sandbox: Sandbox, workspace: Workspace, since: float) -> None:
        """It is billed from `since`, on the monotonic clock."""
        self._core, self.sandbox, self.workspace, self._billed_until = (
            core,
            sandbox,
            workspace,
            since,
        )
        self.ends_at = sandbox.ends_at
        self.env = {"HOME": HOME} | sandbox.asked.env_vars
        self.is_paid, self.ended = asyncio.Event(), asyncio.Event()
        self.commands: dict[int, Any] = {}
        self.watchers: dict[str, Any] = {}
        self.contexts: dict[str, dict[str, Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_over(self) -> bool:
        return self.ended.is_set() or time.time() >= self.ends_at or not self._core.paywall.is_open

    def start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """For as long as the sandbox runs, at most."""
        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(self._tasks.discard)
        return task

    async def pay_until_over(self) -> None:
        """Buys one slice after another, as long as the credit allows. Raises ApiError."""
        core, rate = self._core, rate_of(self._core, self.workspace)
        try:
            async with self.workspace.paid_elsewhere():
                while not (self.is_paid.is_set() and self.is_over):
                    agent = await core.agents.get(self.sandbox.owner)
                    credit = core.agents.credit_of(agent)
                    affordable = await credit.spendable() / rate if rate else math.inf
                    wanted = self.ends_at - time.time() + time.monotonic() - self._billed_until + 1
                    seconds = max(1, int(min(SLICE_SECONDS, wanted, affordable * _MOST_HELD)))
                    await core.paywall.buy(_RunningTime(self, seconds, rate), credit)
        finally:
            self.ended.set()
            for task in self._tasks:
                task.cancel()

    async def wake(self) -> None:
        if not self.workspace.is_running:
            async with self.workspace.channel("ping"):
                pass

    async def run_for(self, seconds: float) -> float:
        """Returns how much of that it has run."""
        self.is_paid.set()
        while (left := self._billed_until + seconds - time.monotonic()) > 0 and not self.is_over:
            try:
                await self.wake()  # A program may have ended the whole box.
            except ApiError:
                self.ended.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.ended.wait(), min(left, _CHECK_SECONDS))
        spent = min(seconds, time.monotonic() - self._billed_until)
        self._billed_until += spent
        return spent


class _RunningTime(Order):
    """The price of all its seconds is held, and what is not used goes back."""

    product = "sandbox_time"
    metered = True

    def __init__(self, running: Running, seconds: int, rate: float) -> None:
        super().__init__(math.ceil(seconds * rate), running.workspace.id)
        self._running, self.seconds, self._rate = running, seconds, rate

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        await self._running.wake()
        yield self._work

    async def _work(self, claim: Claim) -> Fulfilled:
        spent = await self._running.run_for(self.seconds)
        usage = {"tier": self._running.workspace.tier.name, "run_ms": round(spent * 1000, 2)}
        return Fulfilled(b"{}", math.ceil(spent * self._rate), usage=usage)
