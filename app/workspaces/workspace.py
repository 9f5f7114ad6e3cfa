"""A workspace on this machine: it wakes when it is needed, and stops when it is idle or spent."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import structlog
from msgspec import Struct

from app.executions.engine import busy_error
from app.packages.gateway import Gateway, Use
from app.sandbox.backends.box import Backend
from app.sandbox.capacity import WORKSPACES, BusyError, Capacity
from app.sandbox.mux import MAX_CHANNELS, Channel, ClosedError
from app.sandbox.program import SandboxError
from app.sandbox.tiers import Tier
from app.workspaces import disk_space
from app.workspaces.disk_budget import DiskBudget
from app.workspaces.egress import Egress
from app.workspaces.interpreter import TURN_SECONDS, Interpreters
from app.workspaces.jobs import Jobs
from app.workspaces.network import Network
from app.workspaces.process import Process
from app.workspaces.readers import Readers
from app.workspaces.session import Session, Shells
from app.workspaces.snapshot_rows import SnapshotRows
from app.workspaces.workspace_registry import Record, Registry
from tollbox.contract.errors import (
    ConflictError,
    GoneError,
    TooManyError,
    UnavailableError,
    UnpaidError,
)

log = structlog.get_logger()

_BILLING_SECONDS = 5
_PROCESSES_EACH = 4
MAX_BRIDGED = 96
"""Fewer than all channels, so that a preview's visitors cannot shut the owner out."""
PATIENCE_SECONDS = 20
"""A guest that is silent for this long is restarted."""
# Each fits a WebSocket's close frame.
STOP_MESSAGES = {
    "idle": "The workspace stopped because it was idle. Its files are kept.",
    "time_spent": "The workspace stopped because its running time was spent. Its files are kept.",
    "restarted": "The workspace was restarted on request. Its files are kept.",
    "out_of_processes": "The workspace stopped with no room for a process. Its files are kept.",
    "unresponsive": "The workspace was stopped because it did not answer. Its files are kept.",
    "crashed": "The workspace ran out of memory, or a program killed it. Its files are kept.",
    "server_stopped": "The workspace stopped because the server did. Its files are kept.",
    "url_replaced": "The workspace stopped because its URL was taken back. Its files are kept.",
    "restored": "The workspace stopped because a snapshot was restored.",
    "paused": "The workspace stopped because its sandbox was paused. Its files are kept.",
    "removed": "The workspace was removed, with its files.",
    "disk_missing": "The workspace's disk is missing. The operator may have a backup.",
}


class Machine(Struct, frozen=True):
    """What this replica's workspaces share."""

    backend: Backend
    capacity: Capacity
    readers: Readers
    registry: Registry
    egress: Egress
    disks: Path
    idle_seconds: float
    gateway: Gateway | None
    snapshots: SnapshotRows
    budget: DiskBudget


class InterruptedRequestError(ConflictError):
    """Not a 5xx: clients retry those, and a command would run twice."""

    def __init__(self, reason: str = "crashed") -> None:
        super().__init__("workspace_stopped", STOP_MESSAGES[reason], stopReason=reason)


class Workspace:
    def __init__(self, machine: Machine, workspace_id: str, tier: Tier) -> None:
        self.id, self.tier, self.machine = workspace_id, tier, machine
        self.runtime, self.languages = machine.backend.runtime, machine.backend.languages
        self.network = Network(machine.egress, machine.gateway)
        self._session: Session | None = None
        self._last_session: Session | None = None
        self._reader: Session | None = None
        """In place of `_session`, never beside it: a disk is mounted once."""
        self._held = AsyncExitStack()
        self._changing = asyncio.Lock()
        self._requests, self._is_closed = 0, False
        self._active_at = self._billed_at = self._seconds_left = 0.0
        self._turns, self._waiting = asyncio.Semaphore(tier.processes // _PROCESSES_EACH), 0
        self.processes: set[Process] = set()
        """Its running commands, jobs and interpreters."""
        self.editing = asyncio.Lock()
        """A model sends several edits of one file at once, and each must see the others."""
        self.copying = asyncio.Lock()
        """Held while a snapshot is made or restored."""
        self._is_paid_elsewhere = False
        self.jobs = Jobs()
        self.interpreters = Interpreters(machine.registry, workspace_id)

    @property
    def is_running(self) -> bool:
        return self._session is not None and not self._session.is_broken

    @property
    def is_in_use(self) -> bool:
        return self.is_running or self._changing.locked()

    def stop_reason(self, record: Record) -> str | None:
        """Why it is not running. None if it has never run."""
        if self._lacks_disk(record):
            return "disk_missing"
        return self._last_session.stop_reason if self._last_session else record.stop_reason

    def _lacks_disk(self, record: Record) -> bool:
        disk = self.machine.disks / self.id
        is_new = record.stop_reason is None and disk.with_suffix(disk_space.UNFORMATTED).exists()
        return record.has_run and not (is_new or disk.exists())

    def touch(self) -> None:
        self._active_at = time.monotonic()

    @asynccontextmanager
    async def channel(
        self, do: str, *, lasting: bool = False, **request: object
    ) -> AsyncIterator[Channel]:
        """Opens a channel to the guest, and starts the workspace if it is stopped.

        An open channel keeps it from stopping as idle, unless it is `lasting`, like a shell's.
        To "read" works, free, even if it cannot start.
        """
        # A request may be cancelled, but a start or a stop must not be left half done.
        session = await asyncio.shield(self._wake(to_read=do == "read"))
        most = MAX_BRIDGED if do == "connect" else MAX_CHANNELS - 1
        if sum(number % 2 for number in session.mux.channels) >= most:
            raise TooManyError("busy", f"A workspace takes {most} such requests at once.")
        self._requests += not lasting
        try:
            with session.mux.open(do=do, **request) as channel:
                yield channel
        except ClosedError:
            raise InterruptedRequestError(session.stop_reason) from None
        finally:
            self._requests -= not lasting
            self.touch()

    def notify(self, do: str, **request: object) -> None:
        """Asks a running guest for something that has no answer."""
        if self._session and self.is_running:
            with self._session.mux.open(do=do, **request):
                pass

    def memory_kills(self, seen_inside: int) -> int:
        return self._session.memory_kills(seen_inside) if self._session else 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits until few enough commands run that one more has room for its processes."""
        most = self.tier.processes // _PROCESSES_EACH
        busy = TooManyError("busy", f"It runs {most} commands at once, and too many are waiting.")
        if self._waiting >= MAX_CHANNELS:
            raise busy
        self._waiting += 1
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise busy from None
        finally:
            self._waiting -= 1
        try:
            yield
        finally:
            self._turns.release()

    async def allow_installs(self, allowed: bool) -> None:
        async with self._changing:
            await self.machine.registry.allow_installs(self.id, allowed)
            owner = (await self.machine.registry.get(self.id)).owner
            self.network.installs = Use(owner or self.id) if allowed else None

    @asynccontextmanager
    async def paid_elsewhere(self) -> AsyncIterator[None]:
        """Meanwhile it is never idle, and uses none of its own running time. Then it stops."""
        self._is_paid_elsewhere = True
        try:
            yield
        finally:
            try:
                await self.stop("paused")
            finally:
                self._is_paid_elsewhere = False

    @asynccontextmanager
    async def billed(self) -> AsyncIterator[None]:
        """For work outside its box, which costs running time whether or not it runs."""
        self._check_has_time(await self.machine.registry.get(self.id))
        started, self._requests = time.monotonic(), self._requests + 1
        try:
            yield
        finally:
            self._requests -= 1
            if not (self.is_running or self._is_paid_elsewhere):
                await self.machine.registry.spend(self.id, time.monotonic() - started)

    async def replace_disk(self, draft: Path) -> None:
        """Raises OSError and ApiError."""

        async def in_turn() -> None:
            async with self._changing:
                await self.machine.registry.get(self.id)  # It may have been removed.
                await self._stop("restored")
                await self._stop_reader("restored")
                await asyncio.to_thread(
                    disk_space.put_in_place, draft, self.machine.disks / self.id
                )

        replacing = asyncio.ensure_future(in_turn())
        try:
            await asyncio.shield(replacing)
        finally:
            await asyncio.wait([replacing])  # Whoever is cancelled goes on to erase the draft.

    async def check_can_start(self) -> None:
        """Tries its disk, free. Raises ApiError."""
        if self.machine.capacity.slots(self.tier) > self.machine.capacity.share:
            message = f"This machine is now too small for a {self.tier.name} workspace."
            raise ConflictError("tier_too_large", message)
        async with self._changing:
            self._check_has_disk(await self.machine.registry.get(self.id))
            if not (self.is_running or self._is_being_read):
                await self._stop("crashed")
                await self._start_reader()
                await self._stop_reader("restarted")

    async def stop(self, reason: str = "restarted") -> None:
        """`reason` is one of STOP_MESSAGES."""

        async def in_turn() -> None:
            async with self._changing:
                await self._stop(reason)
                await self._stop_reader(reason)

        await asyncio.shield(in_turn())

    async def close(self) -> None:
        """Stops it for as long as this server lives."""
        self._is_closed = True
        await self.stop("server_stopped")

    @property
    def _is_being_read(self) -> bool:
        return self._reader is not None and not self._reader.is_broken

    async def _wake(self, *, to_read: bool) -> Session:
        self.touch()
        async with self._changing:
            if self._is_closed:
                raise InterruptedRequestError("server_stopped")
            if not (self.is_running or (to_read and self._is_being_read)):
                await self._stop("crashed")
                try:
                    await self._start()
                except BusyError as busy:
                    if not to_read:
                        raise busy_error(busy) from None
                    await self._start_reader()
                except UnpaidError:
                    if not to_read:
                        raise
                    await self._start_reader()
            session = self._session or self._reader
            assert session is not None
            return session

    async def _start(self) -> None:
        machine = self.machine
        record = await machine.registry.get(self.id)
        self._check_has_disk(record)
        self.network.installs = Use(record.owner or self.id) if record.installs else None
        self._check_has_time(record)
        self._seconds_left = math.inf if self._is_paid_elsewhere else record.seconds_left
        async with AsyncExitStack() as held:
            await held.enter_async_context(machine.capacity.hold(self.tier, WORKSPACES, wait=False))
            await self._stop_reader("restarted")
            with self._starting():
                session = Session(machine.backend, self.tier, machine.disks / self.id, self.network)
                held.push_async_callback(session.close)
                await session.start()
            # This stands if the server dies before it can note another.
            await machine.registry.note_stop(self.id, "server_stopped")
            self._session = self._last_session = session
            self._held = held.pop_all()
        self._billed_at = self._active_at = time.monotonic()
        self._watching = asyncio.create_task(self._watch(session))

    async def _start_reader(self) -> None:
        await self._stop_reader("crashed")
        with self._starting():
            opening = self.machine.readers.open(self.tier, self.machine.disks / self.id)
            self._reader = await self._held.enter_async_context(opening)
        self._watching = asyncio.create_task(self._watch_reader(self._reader))

    async def _watch_reader(self, reader: Session) -> None:
        await self.machine.readers.until_done(reader)
        async with self._changing:
            if self._reader is reader:
                await self._stop_reader("idle")

    async def _stop_reader(self, reason: str) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.stop_reason = reason
            await self._held.aclose()

    def _check_has_time(self, record: Record) -> None:
        if record.seconds_left <= 0 and not self._is_paid_elsewhere:
            raise UnpaidError(
                "time_spent",
                f"Its running time is spent. Buy more with POST /api/workspaces/{self.id}/extend.",
            )

    def _check_has_disk(self, record: Record) -> None:
        if self._lacks_disk(record):
            log.error("workspace_disk_missing", workspace=self.id)
            raise GoneError("disk_missing", STOP_MESSAGES["disk_missing"])

    @contextmanager
    def _starting(self) -> Iterator[None]:
        self._check_room_for_disk()
        try:
            yield
        except SandboxError as error:
            log.error("workspace_failed", workspace=self.id, reason=str(error))
            raise UnavailableError("sandbox_failed", "The workspace did not start.") from None

    def _check_room_for_disk(self) -> None:
        """A start allocates what a sparse disk lacks, since a full volume would lose its writes."""
        disk = self.machine.disks / self.id
        try:
            if not disk.is_dir() and (
                lacking := disk_space.unallocated(disk, self.tier.disk_image)
            ):
                disk_space.check_room(disk.parent, lacking + disk_space.KEPT_FREE_AT_START)
        except OSError as error:
            log.error("no_disk_for_workspace", workspace=self.id, reason=error.strerror)
            message = f"The workspace cannot start: {error.strerror}. Its files are kept."
            raise UnavailableError("busy", message) from None

    async def _stop(self, reason: str) -> None:
        session, self._session = self._session, None
        if session is not None:
            if not session.is_broken:
                session.stop_reason = reason
            await self._held.aclose()
            self.jobs.shorten()
            await self._bill()
            await self.machine.registry.note_stop(self.id, session.stop_reason)

    async def _bill(self) -> None:
        now = time.monotonic()
        spent, self._billed_at = now - self._billed_at, now
        left = await self.machine.registry.spend(self.id, 0 if self._is_paid_elsewhere else spent)
        self._seconds_left = math.inf if self._is_paid_elsewhere else left

    async def _watch(self, session: Session) -> None:
        """Bills running time, and stops the session once it is idle, spent or unresponsive."""
        answering = asyncio.ensure_future(session.answers(PATIENCE_SECONDS))
        reason = None
        try:
            while not session.is_broken and self._seconds_left > 0 and not await self._is_idle():
                await asyncio.sleep(min(1, self.machine.idle_seconds, self._seconds_left))
                unbilled = time.monotonic() - self._billed_at
                if self._session is session and unbilled >= min(
                    _BILLING_SECONDS, self._seconds_left
                ):
                    await self._bill()
                if answering.done() and not answering.result():
                    reason = "unresponsive"
                    break
                if answering.done():
                    answering = asyncio.ensure_future(session.answers(PATIENCE_SECONDS))
        except Exception:
            log.exception("workspace_not_billed", workspace=self.id)
            reason = "server_stopped"
        async with self._changing:
            if self._session is session:
                await self._stop(reason or ("idle" if self._seconds_left > 0 else "time_spent"))

    async def shells(self) -> Shells:
        return await self._session.shells() if self._session else Shells()

    async def _is_idle(self) -> bool:
        if self._is_unused() and (await self.shells()).is_in_use:
            self.touch()
        return self._is_unused()

    def _is_unused(self) -> bool:
        is_quiet = time.monotonic() - self._active_at > self.machine.idle_seconds
        return is_quiet and not (self._requests or self._is_paid_elsewhere)
