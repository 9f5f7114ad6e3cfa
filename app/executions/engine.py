"""Finds room and a sandbox for a program, and remembers how recent runs went."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext

import structlog
from msgspec.structs import replace

from app.executions.billing import Billing
from app.grading.grader import Grader
from app.packages.installer import Installer
from app.sandbox.capacity import BusyError, CallerBusyError, Capacity
from app.sandbox.output import Watcher
from app.sandbox.pool import Pool
from app.sandbox.program import Outcome, Program, SandboxError
from app.sandbox.readiness import Readiness
from app.telemetry import CALLS, step
from tollbox.contract.errors import InvalidError, TooManyError, UnavailableError

log = structlog.get_logger()

Run = Callable[[Watcher | None], Awaitable[Outcome]]


def busy_error(busy: BusyError) -> TooManyError | UnavailableError:
    kind = TooManyError if isinstance(busy, CallerBusyError) else UnavailableError
    return kind("busy", f"{busy} Nothing was charged.")


class Turn:
    """One order's turn at making a large result. Until its answer is spooled, that may take
    200 MiB, so the server has room for one at a time."""

    def __init__(self, engine: "Engine") -> None:
        self._lock, self._is_held = engine.large_result, False
        self.can_store = asyncio.Event()

    async def take(self) -> None:
        await self.can_store.wait()
        self._is_held = self._is_held or await self._lock.acquire()

    def end(self) -> None:
        if self._is_held:
            self._is_held = False
            self._lock.release()


class Engine:
    def __init__(self, pool: Pool, capacity: Capacity, billing: Billing | None = None) -> None:
        self.pool, self.capacity, self.backend = pool, capacity, pool.backend
        self.languages, self.billing = pool.backend.languages, billing or Billing()
        self.versions: dict[str, str] = {}
        """Of each language, as the health check's own runs have printed it."""
        self.recent: deque[float | None] = deque(maxlen=200)
        """The milliseconds of each run, or None where the failure was ours."""
        self.failed_at, self.readiness = 0.0, Readiness()
        self.large_result = asyncio.Lock()
        self.installer: Installer | None = None
        """None where packages are not fetched."""

    @asynccontextmanager
    async def reserve(
        self, program: Program, caller: str, turn: Turn, grader: Grader | None
    ) -> AsyncIterator[Run]:
        """A large result stays in its sandbox until its `turn`, which the caller must end."""

        async def run(watcher: Watcher | None) -> Outcome:
            # The room is given back when the program ends, though its payment may take longer.
            async with held:
                try:
                    with step("run"):
                        outcome = await (
                            grader.run(turn.take)
                            if grader
                            else sandbox.run(program, watcher, turn.take)
                        )
                except SandboxError as error:
                    self._failed(error)
                    raise
            self.recent.append(outcome.milliseconds)
            CALLS.labels(program.language.name, program.tier.name, outcome.status).inc()
            return replace(outcome, packages=versions) if versions else outcome

        if await self.readiness.fault(program.language.name, self.capacity.wait):
            message = f"{program.language.name} is not sold just now. Nothing was charged."
            raise UnavailableError("sandbox_failed", message)
        async with AsyncExitStack() as held:
            try:
                program, versions = await held.enter_async_context(self._supply(program, caller))
                if checker := grader.grading.checker if grader else None:
                    checker, _ = await held.enter_async_context(self._supply(checker, caller))
                await held.enter_async_context(self.capacity.hold(program.tier, caller))
                if grader:
                    await held.enter_async_context(
                        grader.opened(self.pool, program, checker, caller)
                    )
                else:
                    taking = self.pool.take(program.tier, program.boot, program.layers, caller)
                    sandbox = await held.enter_async_context(taking)
            except BusyError as busy:
                raise busy_error(busy) from None
            except SandboxError as error:
                self._failed(error)
                message = "No sandbox could be started. Nothing was charged."
                raise UnavailableError("sandbox_failed", message) from None
            yield run

    def _supply(
        self, program: Program, caller: str
    ) -> AbstractAsyncContextManager[tuple[Program, list[str]]]:
        if self.installer:
            return self.installer.supply(program, caller)
        if program.packages:
            message = "This server fetches no packages: /llms.txt lists those that it has."
            raise InvalidError("invalid_package", message)
        return nullcontext((program, []))

    def _failed(self, error: SandboxError) -> None:
        self.recent.append(None)
        self.failed_at = time.time()
        log.error("sandbox_failed", reason=str(error))
