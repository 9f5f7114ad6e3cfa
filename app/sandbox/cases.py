"""Compiles a program once, and runs it for each of its test cases.

The cases share a sandbox for as long as it can be put back as it was. After that, the rest get a
new one, to which the build is carried.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.sandbox import launch
from app.sandbox.ending import outcome_of, status_of
from app.sandbox.output import Printed
from app.sandbox.pool import Pool
from app.sandbox.program import Case, Outcome, Program, SandboxError
from app.sandbox.sandbox import Sandbox, pack
from app.sandbox.supervisor import FORK, PREPARE, SPAWN, Step, Supervisor

CaseWatcher = Callable[[Step], Awaitable[None]]
_LARGE_OUTPUT = 2**18


class _Cases:
    def __init__(self, pool: Pool, program: Program) -> None:
        self._backend, self._program = pool.backend, program
        self._command: list[bytes] = []
        self._build = b""

    async def prepare(self, sandbox: Sandbox) -> Step:
        """Writes the files, and compiles the program or unpacks its earlier build."""
        program, runtime = self._program, self._backend.runtime
        await sandbox.ready()
        self.supervisor = Supervisor(sandbox, is_protected=self._backend.protects_first_process)
        script = launch.for_cases(program, runtime, is_built=bool(self._build))
        job = await in_thread_if(bool(program.files), lambda: pack(program, script) + self._build)
        words = [b"/bin/sh", f"{runtime}/inside/wait.sh".encode(), program.language.main.encode()]
        room = launch.LARGEST_BUILD + program.tier.output
        step = await self.supervisor.run(PREPARE, words, job, program.compile_seconds, room)
        if status_of(program, step.ending) == "ok" and not self._command:
            command, _, build = step.stdout.removeprefix(b"R").partition(b"\0\n")
            self._command = command.split(b"\0")
            self._build = build if len(build) < launch.LARGEST_BUILD else b""
        return step

    async def run(self, case: Case, seconds: float) -> Step:
        program, words = self._program, [each.encode() for each in case.args]
        if program.language.boot.is_python and not program.env:
            kind = FORK
        else:
            variables = [f"{name}={value}".encode() for name, value in program.env.items()]
            setting = [b"/usr/bin/env", *variables] if variables else []
            kind, words = SPAWN, [*setting, *self._command, *words]
        return await self.supervisor.run(kind, words, case.stdin, seconds, program.tier.output)


async def run_cases(
    pool: Pool,
    sandbox: Sandbox,
    program: Program,
    on_case: CaseWatcher,
    make_room: Callable[[], Awaitable[object]],
) -> Outcome:
    """Gives `on_case` each case that the time reaches, in order. Returns the totals, with the
    compiler's words as the output. Raises SandboxError only for a failure that is ours."""
    cases = _Cases(pool, program)
    built = await cases.prepare(sandbox)
    is_built = status_of(program, built.ending) == "ok"
    deadline = time.monotonic() + program.seconds
    if not is_built and not program.language.compile:
        raise SandboxError(f"the files could not be written: {built.stderr[-500:]!r}")
    milliseconds, cpu, peak, printed = 0.0, [], built.ending.memory_peak, len(built.stderr)
    async with AsyncExitStack() as later:
        for case in program.cases if is_built else ():
            if not cases.supervisor.is_reusable and time.monotonic() < deadline:
                await later.aclose()
                fresh = await later.enter_async_context(pool.take_for(program))
                if status_of(program, (await cases.prepare(fresh)).ending) != "ok":
                    break
            if (left := deadline - time.monotonic()) <= 0:
                break
            step = await cases.run(case, min(program.case_seconds, left))
            await on_case(step)
            milliseconds += step.milliseconds
            cpu.append(step.cpu_milliseconds)
            peak = max(peak or 0, step.ending.memory_peak or 0) or None
            printed += len(step.stdout) + len(step.stderr)
    if printed > _LARGE_OUTPUT:
        await make_room()
    said = built.stderr[: program.tier.output // 4].decode(errors="replace")
    return replace(
        outcome_of(program, replace(built.ending, has_run=is_built), Printed(said, "", said)),
        milliseconds=round(milliseconds, 2),
        compile_milliseconds=built.milliseconds if program.language.compile else 0,
        cpu_milliseconds=round(sum(filter(None, cpu)), 2) or None,
        memory_peak=peak,
    )
