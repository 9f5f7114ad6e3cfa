"""Reads the files of a workspace that cannot wake, free, in a box that is given no command."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from app.sandbox.backends.box import Backend
from app.sandbox.tiers import Tier
from app.workspaces.network import Network
from app.workspaces.session import Session
from tollbox.contract.errors import UnavailableError

AT_ONCE = 4
_CPU = 0.25
_IDLE_SECONDS = 10
_TURN_SECONDS = 60
_WAIT_SECONDS = 90


class Readers:
    """They take none of the machine's slots, so that a full machine shuts no owner out."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._turns, self._waiting = backend, asyncio.Semaphore(AT_ONCE), 0

    @asynccontextmanager
    async def open(self, tier: Tier, disk: Path, cpu: float = _CPU) -> AsyncIterator[Session]:
        """Raises UnavailableError and SandboxError."""
        self._waiting += 1
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise UnavailableError("busy", "Too many stopped workspaces are being read.") from None
        finally:
            self._waiting -= 1
        try:
            session = Session(self._backend, replace(tier, cpu=cpu), disk, Network())
            try:
                await session.start()
                yield session
            finally:
                await session.close()
        finally:
            self._turns.release()

    async def until_done(self, session: Session) -> None:
        """Returns once it is idle, or has had its turn while another waits."""
        started = used = time.monotonic()
        while not session.is_broken:
            await asyncio.sleep(0.5)
            now = time.monotonic()
            used = now if session.mux.channels else used
            has_had_turn = used < now or now - started > _TURN_SECONDS
            if now - used > _IDLE_SECONDS or (self._waiting and has_had_turn):
                return
