"""A workspace on this machine: it wakes when it is needed, and stops when it is idle or spent."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import structlog
from msgspec import Struct

from app.errors import ConflictError, TooManyError, UnavailableError, UnpaidError
from app.executions.engine import busy_error
from app.sandbox.backends.box import Backend
from app.sandbox.capacity import WORKSPACES, BusyError, Capacity
from app.sandbox.program import SandboxError
from app.sandbox.tiers import Tier
from app.workspaces import disks
from app.workspaces.egress import Egress
from app.workspaces.guest.mux import MAX_CHANNELS, Channel, ClosedError
from app.workspaces.registry import Registry
from app.workspaces.session import Session

log = structlog.get_logger()

_BILLING_SECONDS = 5
MAX_BRIDGED = 96
"""Fewer than all channels, so that a preview's visitors cannot shut the owner out."""
PATIENCE_SECONDS = 20
"""A guest that is silent for this long is restarted."""


class Machine(Struct, frozen=True):
    """What this replica's workspaces share."""

    backend: Backend
    capacity: Capacity
    registry: Registry
    egress: Egress
    disks: Path
    idle_seconds: float


class InterruptedRequestError(ConflictError):
    """Not a 5xx: clients retry those, and a command would run twice."""

    def __init__(self) -> None:
        super().__init__(
            "workspace_stopped",
            "The workspace stopped during this request: it was restarted, ran out of memory or "
            "ran out of time. Its files are kept, and the next request wakes it.",
        )


class Workspace:
    def __init__(self, machine: Machine, workspace_id: str, tier: Tier) -> None:
        self.id, self.tier, self._machine = workspace_id, tier, machine
        self.runtime, self.languages = machine.backend.runtime, machine.backend.languages
        self._session: Session | None = None
        self._held = AsyncExitStack()
        self._changing = asyncio.Lock()
        self._requests = 0
        self._active_at = self._billed_at = self._seconds_left = 0.0

    @property
    def is_running(self) -> bool:
        return self._session is not None and not self._session.is_broken

    def touch(self) -> None:
        self._active_at = time.monotonic()

    @asynccontextmanager
    async def channel(
        self, do: str, *, lasting: bool = False, **request: object
    ) -> AsyncIterator[Channel]:
        """Opens a channel to the guest, and starts the workspace if it is stopped.

        An open channel keeps it from stopping as idle, unless it is `lasting`, like a shell's.
        """
        session = await self._wake()
        most = MAX_BRIDGED if do == "connect" else MAX_CHANNELS - 1
        if sum(number % 2 for number in session.mux.channels) >= most:
            raise TooManyError("busy", f"A workspace takes {most} such requests at once.")
        self._requests += not lasting
        try:
            with session.mux.open(do=do, **request) as channel:
                yield channel
        except ClosedError:
            raise InterruptedRequestError from None
        finally:
            self._requests -= not lasting
            self.touch()

    async def stop(self) -> None:
        async with self._changing:
            await self._stop()

    async def _wake(self) -> Session:
        self.touch()
        async with self._changing:
            if not self.is_running:
                await self._stop()
                await self._start()
            assert self._session is not None
            return self._session

    async def _start(self) -> None:
        machine = self._machine
        self._seconds_left = (await machine.registry.get(self.id)).seconds_left
        if self._seconds_left <= 0:
            raise UnpaidError(
                "time_spent",
                f"Its running time is spent. Buy more with POST /api/workspaces/{self.id}/extend.",
            )
        self._check_room_for_disk()
        async with AsyncExitStack() as held:
            try:
                await held.enter_async_context(
                    machine.capacity.hold(self.tier, WORKSPACES, wait=False)
                )
                session = Session(
                    machine.backend, self.tier, machine.disks / self.id, machine.egress
                )
                held.push_async_callback(session.close)
                await session.start()
            except BusyError as busy:
                raise busy_error(busy) from None
            except SandboxError as error:
                log.error("workspace_failed", workspace=self.id, reason=str(error))
                raise UnavailableError("sandbox_failed", "The workspace did not start.") from None
            self._session, self._held = session, held.pop_all()
        self._billed_at = self._active_at = time.monotonic()
        self._watching = asyncio.create_task(self._watch(session))

    def _check_room_for_disk(self) -> None:
        """A start allocates what a sparse disk lacks, since a full volume would lose its writes."""
        disk = self._machine.disks / self.id
        try:
            size = disk.stat().st_size if disk.exists() else self.tier.disk
            if not disk.is_dir() and (lacking := disks.unallocated(disk, size)):
                disks.check_room(disk.parent, lacking + disks.KEPT_FREE_AT_START)
        except OSError as error:
            log.error("no_disk_for_workspace", workspace=self.id, reason=error.strerror)
            message = f"The workspace cannot start: {error.strerror}. Its files are kept."
            raise UnavailableError("busy", message) from None

    async def _stop(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await self._held.aclose()
            await self._bill()

    async def _bill(self) -> None:
        now = time.monotonic()
        spent, self._billed_at = now - self._billed_at, now
        self._seconds_left = await self._machine.registry.spend(self.id, spent)

    async def _watch(self, session: Session) -> None:
        """Bills running time, and stops the session once it is idle, spent or unresponsive."""
        answering = asyncio.ensure_future(session.answers(PATIENCE_SECONDS))
        try:
            while not session.is_broken and self._seconds_left > 0 and not self._is_idle():
                await asyncio.sleep(min(1, self._machine.idle_seconds, self._seconds_left))
                unbilled = time.monotonic() - self._billed_at
                if self._session is session and unbilled >= min(
                    _BILLING_SECONDS, self._seconds_left
                ):
                    await self._bill()
                if answering.done() and not answering.result():
                    break
                if answering.done():
                    answering = asyncio.ensure_future(session.answers(PATIENCE_SECONDS))
        except Exception:
            log.exception("workspace_not_billed", workspace=self.id)
        async with self._changing:
            if self._session is session:
                await self._stop()

    def _is_idle(self) -> bool:
        return (
            not self._requests and time.monotonic() - self._active_at > self._machine.idle_seconds
        )
