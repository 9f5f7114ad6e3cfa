"""Checks the languages, and tells the engine which of them it may sell."""

from collections import deque

import structlog

from app.executions.engine import Engine
from app.health import checks
from app.sandbox.languages import LANGUAGES
from app.sandbox.program import SandboxError
from app.sandbox.readiness import UNCHECKED
from app.sandbox.warmup import read_libraries

log = structlog.get_logger()


class LanguageChecks:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._readiness = engine, engine.readiness
        self._added = deque(name for name in engine.languages if name not in LANGUAGES)

    async def usual_fault(self) -> str | None:
        """Runs the four that every server has."""
        faults = [await self._check(name) for name in LANGUAGES]
        return next(filter(None, faults), None)

    def hold_back(self) -> None:
        """On a slow disk, a first run would spend its buyer's time limit on reading files."""
        self._readiness.expect(["python", *self._added])

    async def finish_start(self) -> None:
        """Does for each language that is held back what takes too long to do before listening."""
        while name := self._readiness.next_unchecked():
            if name == "python":
                try:
                    await read_libraries(self._engine.pool)
                finally:
                    self._readiness.note(name, None)
            else:
                await self._check(name)

    async def check_added(self) -> None:
        """A compiler takes seconds of CPU, so it runs only the next in turn."""
        if self._added and not self._readiness.next_unchecked():
            self._added.rotate(-1)
            await self._check(self._added[0])

    async def check_broken(self) -> None:
        for name in self.broken():
            await self._check(name)

    def broken(self) -> list[str]:
        faults = self._readiness.faults
        return [name for name in self._added if faults.get(name, UNCHECKED) != UNCHECKED]

    async def _check(self, name: str) -> str | None:
        engine, fault = self._engine, None
        try:
            engine.versions[name] = await checks.canary(engine.pool, engine.languages[name])
        except SandboxError as error:
            fault = str(error)
        known = self._readiness.faults.get(name)
        if name not in LANGUAGES and fault and fault != known:
            log.warning("unhealthy", part=name, reason=fault)
        if name != "python" or known != UNCHECKED:  # It still waits for its libraries.
            self._readiness.note(name, fault)
        return fault
