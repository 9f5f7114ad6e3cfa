"""Compiles a program once, and runs it for each of its test cases.

Where sandboxes are cheap, each case has its own. Elsewhere they share one for as long as it can be
put back as it was.
"""

import time
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack

from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.sandbox import launch
from app.sandbox.clock import Allowed, Step
from app.sandbox.ending import Ending, status_of
from app.sandbox.languages import LANGUAGES, cold_boot
from app.sandbox.pool import Pool
from app.sandbox.program import Case, Program, SandboxError, for_cases
from app.sandbox.sandbox import Sandbox, pack
from app.sandbox.supervisor import FORK, PREPARE, SPAWN, Supervisor
from app.units import MIB

_NOT_NEEDED = Step(Ending(0), 0, 0, 0, b"", b"")


class Cases(ABC):
    """It raises SandboxError only for a failure that is ours. `stack` ends its sandboxes."""

    def __init__(self, stack: AsyncExitStack, pool: Pool, program: Program, payer: str) -> None:
        self.program, self._pool, self._payer = program, pool, payer
        self._held = AsyncExitStack()
        stack.push_async_callback(self._held.aclose)
        self._command: list[bytes] = []
        self._build = b""

    @abstractmethod
    async def start(self) -> None:
        """Takes its first sandbox."""

    @abstractmethod
    async def run(self, case: Case, allowed: Allowed) -> Step: ...

    @abstractmethod
    async def _prepare(self, job: bytes, allowed: Allowed, room: int) -> Step: ...

    async def compile(self) -> Step:
        """Or makes its earlier build again, and finds the command that starts it."""
        program = self.program
        script = launch.for_cases(program, self._pool.backend.runtime, is_built=bool(self._build))
        job = await in_thread_if(bool(program.files), lambda: pack(program, script) + self._build)
        allowed = Allowed(program.compile_seconds * program.tier.cpu, program.compile_seconds)
        step = await self._prepare(job, allowed, launch.LARGEST_BUILD + program.tier.output)
        if status_of(program, step.ending) != "ok" and not program.language.compile:
            raise SandboxError(f"the files could not be written: {step.stderr[-500:]!r}")
        if status_of(program, step.ending) == "ok" and not self._command:
            command, _, self._build = step.stdout.removeprefix(b"R").partition(b"\0\n")
            self._command = command.split(b"\0")
        return replace(step, stdout=b"")


def cases_of(stack: AsyncExitStack, pool: Pool, program: Program, payer: str) -> Cases:
    return (_InOwnBoxes if pool.backend.prewarms else _InOneBox)(stack, pool, program, payer)


class _InOwnBoxes(Cases):
    def __init__(self, stack: AsyncExitStack, pool: Pool, program: Program, payer: str) -> None:
        self._boot = program.boot
        stack.enter_context(pool.expecting_many(program.tier, self._boot, payer))
        super().__init__(stack, pool, program, payer)
        self._next: Sandbox | None = None

    async def start(self) -> None:
        await self._take(for_compiler=not self.program.starts_warm)

    async def compile(self) -> Step:
        return _NOT_NEEDED if self.program.starts_warm else await super().compile()

    async def run(self, case: Case, allowed: Allowed) -> Step:
        program = replace(self.program, stdin=case.stdin)
        start: dict[str, object] = {"args": case.args} if case.args else {}
        if not program.starts_warm:
            command = [*self._command, *(each.encode() for each in case.args)]
            start = {"main": program.language.main, "build": self._build}
            start |= {"command": command, "env": program.env}
        is_large = bool(program.files) or len(case.stdin) + len(self._build) > MIB
        job = await in_thread_if(is_large, lambda: pack(program, b"", start=start) + case.stdin)
        return await self._prepare(job, allowed, program.tier.output)

    async def _take(self, *, for_compiler: bool = False) -> Sandbox:
        program, boot = self.program, self._boot
        if for_compiler:
            boot = for_cases(cold_boot(program.language.name, program.language.main))
        taking = self._pool.take(program.tier, boot, program.layers, self._payer)
        self._next = await self._held.enter_async_context(taking)
        return self._next

    async def _prepare(self, job: bytes, allowed: Allowed, room: int) -> Step:
        async with self._held:
            sandbox, self._next = self._next or await self._take(), None
            return await sandbox.step(job, allowed, room)


class _InOneBox(Cases):
    async def start(self) -> None:
        program = self.program
        boot = program.boot if program.boot.is_python else for_cases(LANGUAGES["python"].boot)
        environment = (*boot.environment, ("BOX_ROLE", "case_supervisor"))
        boot = replace(boot, environment=environment, runs_cases=True)
        await self._held.aclose()
        sandbox = await self._held.enter_async_context(
            self._pool.take(program.tier, boot, program.layers)
        )
        is_protected = self._pool.backend.protects_first_process
        self._supervisor = Supervisor(sandbox, is_protected=is_protected)

    async def run(self, case: Case, allowed: Allowed) -> Step:
        program, words, lost = self.program, [each.encode() for each in case.args], 0.0
        if not self._supervisor.is_reusable:
            started = time.monotonic()
            await self.start()
            if status_of(program, (await self.compile()).ending) != "ok":
                raise SandboxError("a build could not be carried to another sandbox")
            lost = time.monotonic() - started  # The last case has caused it, so the call pays.
        kind = FORK
        if not (program.starts_warm and program.language.boot.is_python):
            variables = [f"{name}={value}".encode() for name, value in program.env.items()]
            setting = [b"/usr/bin/env", *variables] if variables else []
            kind, words = SPAWN, [*setting, *self._command, *words]
        step = await self._supervisor.run(kind, words, case.stdin, allowed, program.tier.output)
        return replace(step, lost_seconds=lost)

    async def _prepare(self, job: bytes, allowed: Allowed, room: int) -> Step:
        script = f"{self._pool.backend.runtime}/inside/wait.sh"
        words = [b"/bin/sh", script.encode(), self.program.language.main.encode()]
        return await self._supervisor.run(PREPARE, words, job, allowed, room)
