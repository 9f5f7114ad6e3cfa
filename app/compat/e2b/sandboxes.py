"""Creates, pauses, resumes and kills the sandboxes that this replica keeps."""

import asyncio
import secrets
import time
from contextlib import suppress

import msgspec
import structlog
from msgspec.structs import replace
from sqlalchemy import Connection, insert

from app.agents.registry import Agent
from app.compat.e2b.messages import NewSandbox
from app.compat.e2b.rows import Rows, Sandbox
from app.compat.e2b.running import Running
from app.concurrency import BackgroundTasks, KeyedLock
from app.feature import Core
from app.payments.credit.credit_payment import NoCreditError
from app.sandbox.tiers import Tier
from app.store.tables import e2b_sandboxes
from app.workspaces import workspace_registry
from app.workspaces.host import Workspaces
from app.workspaces.pricing import price_of
from app.workspaces.snapshot_rows import Saved
from tollbox.contract.errors import ApiError, MissingError

log = structlog.get_logger()


def no_such_sandbox() -> MissingError:
    return MissingError("not_found", "The sandbox was not found")


class Sandboxes:
    def __init__(self, core: Core, workspaces: Workspaces) -> None:
        self.core, self.workspaces, self.rows = core, workspaces, Rows(core.database)
        self._running: dict[str, tuple[Running, asyncio.Task[ApiError | None]]] = {}
        self.locks, self.tasks = KeyedLock(), BackgroundTasks()

    def running(self, sandbox: Sandbox) -> Running | None:
        running, _ = self._running.get(sandbox.workspace, (None, None))
        return running if running and running.is_paid.is_set() and not running.is_over else None

    async def create(
        self,
        agent: Agent,
        asked: NewSandbox,
        tier: Tier,
        saved: Saved | None,
        key: str | None = None,
    ) -> Sandbox:
        """It goes on if its caller is cancelled. Raises ApiError."""
        return await asyncio.shield(self.tasks.start(self._create(agent, asked, tier, saved, key)))

    async def _create(
        self, agent: Agent, asked: NewSandbox, tier: Tier, saved: Saved | None, key: str | None
    ) -> Sandbox:
        workspaces, name, since = self.workspaces, workspace_registry.new_id(), time.monotonic()
        settings = self.core.settings
        # So that no disk is made for a key that could not pay for the time that this takes.
        if (
            least := int(price_of(settings, tier) / settings.workspace_minutes / 6)
        ) > agent.balance and not agent.is_free:
            raise NoCreditError(least)
        installs = asked.has_internet and bool(workspaces.machine.gateway)

        def add(db: Connection) -> None:
            workspace_registry.add(
                db,
                name,
                workspaces.node,
                tier.name,
                0,
                installs=installs,
                disk_mib=tier.bought_mib,
                owner=agent.id,
            )
            row = {"workspace": name, "secret": secrets.token_hex(16), "idempotency": key}
            times = {"started_at": time.time(), "ends_at": time.time() + asked.timeout}
            options = msgspec.json.encode(asked).decode()
            db.execute(insert(e2b_sandboxes).values(options=options, **row, **times))

        async with self.locks[name]:
            async with workspaces.room_for(tier, name, agent.id, is_prepaid=False):
                if saved:
                    await workspaces.fill_fork(saved, tier, name)
                    await workspaces.machine.snapshots.keep(saved, workspaces.registry.keep_seconds)
                await self.core.database.write(add)
            sandbox = await self._current(name)
            try:
                await self._start(sandbox, since)
            except ApiError:
                await self._remove(name)
                raise
        return sandbox

    async def connect(self, sandbox: Sandbox, seconds: int) -> Sandbox:
        """Resumes it, or puts its end off to at least `seconds` from now."""
        async with self.locks[sandbox.workspace]:
            sandbox = await self._settled(sandbox.workspace)
            if running := self.running(sandbox):
                return await self._end_at(running, max(running.ends_at, time.time() + seconds))
            times = {"started_at": time.time(), "ends_at": time.time() + seconds}
            await self.rows.change(sandbox.workspace, is_paused=False, **times)
            await self._start(sandbox := await self._current(sandbox.workspace), time.monotonic())
            return sandbox

    async def set_timeout(self, sandbox: Sandbox, seconds: int) -> None:
        if not (running := self.running(sandbox)):
            raise no_such_sandbox()
        await self._end_at(running, time.time() + seconds)

    async def pause(self, sandbox: Sandbox) -> bool:
        """False if it was not running."""
        async with self.locks[sandbox.workspace]:
            was_running = bool(self.running(await self._settled(sandbox.workspace)))
            await self._end(sandbox.workspace)
            return was_running

    async def kill(self, sandbox: Sandbox) -> None:
        async with self.locks[sandbox.workspace]:
            await self._end(sandbox.workspace)
            await self._remove(sandbox.workspace)

    async def go_on(self) -> None:
        """After the server's start: with their files, and no processes."""
        for sandbox in await self.rows.running():
            if sandbox.node != self.workspaces.node:
                continue
            async with self.locks[sandbox.workspace]:
                if sandbox.ends_at <= time.time():
                    await self._note_end(sandbox, has_timed_out=True)
                elif sandbox.workspace not in self._running:
                    with suppress(ApiError):  # It is then paused.
                        await self._start(sandbox, time.monotonic())

    async def end_outdated(self) -> None:
        """Pauses those whose key has been rotated or revoked, or whose workspace is gone."""
        if known := [running for running, _ in self._running.values()]:
            keys = {each.workspace: each.key_hash for each in await self.rows.running()}
            for running in known:
                if keys.get(running.workspace.id) != running.sandbox.key_hash:
                    running.ended.set()

    async def _current(self, name: str) -> Sandbox:
        if (sandbox := await self.rows.get(name)) is None:
            raise no_such_sandbox()
        return sandbox

    async def _settled(self, name: str) -> Sandbox:
        """Once it has ended, if it is about to."""
        sandbox, (running, _) = await self._current(name), self._running.get(name, (None, None))
        if running and (running.is_over or running.sandbox.key_hash != sandbox.key_hash):
            await self._end(name)
            return await self._current(name)
        return sandbox

    async def _end_at(self, running: Running, moment: float) -> Sandbox:
        running.ends_at = moment
        await self.rows.change(running.workspace.id, ends_at=moment)
        return replace(running.sandbox, ends_at=moment)

    async def _start(self, sandbox: Sandbox, since: float) -> None:
        record = await self.workspaces.registry.get(sandbox.workspace)
        running = Running(self.core, sandbox, self.workspaces.workspace(record), since)
        life = self.tasks.start(self._live(running))
        self._running[sandbox.workspace] = running, life
        paid = asyncio.ensure_future(running.is_paid.wait())
        await asyncio.wait([paid, life], return_when=asyncio.FIRST_COMPLETED)
        paid.cancel()
        if not running.is_paid.is_set() and (error := life.result()):
            raise error

    async def _live(self, running: Running) -> ApiError | None:
        """A sandbox that cannot be paid for is paused, so that its files stay."""
        failure = None
        try:
            try:
                await running.pay_until_over()
            except ApiError as error:
                log.info("sandbox_paused", workspace=running.workspace.id, reason=error.code)
                failure = error
            if self.core.paywall.is_open:
                has_timed_out = not failure and running.ends_at <= time.time()
                await self._note_end(running.sandbox, has_timed_out=has_timed_out)
        finally:
            del self._running[running.workspace.id]
        return failure

    async def _note_end(self, sandbox: Sandbox, *, has_timed_out: bool) -> None:
        """One for whose workspace somebody has bought time is not killed by its timeout."""
        with suppress(MissingError):
            record = await self.workspaces.registry.get(sandbox.workspace)
            if has_timed_out and not sandbox.asked.auto_pause and record.seconds_left <= 0:
                return await self._remove(sandbox.workspace)
        return await self.rows.change(sandbox.workspace, is_paused=True, ends_at=time.time())

    async def _end(self, name: str) -> None:
        if name in self._running:
            running, life = self._running[name]
            if not running.is_over:
                running.ends_at = float("inf")  # It is not to time out while it stops.
            running.ended.set()
            await asyncio.wait([life])

    async def _remove(self, name: str) -> None:
        with suppress(MissingError):
            record = await self.workspaces.registry.get(name)
            await self.workspaces.remove(record, keeps_snapshots=True)
        await self.rows.prune()
