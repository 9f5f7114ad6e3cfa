"""Runs the cases in order, within the call's time, and judges each as it ends."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.grading import checker, harness
from app.grading.comparison import Comparison
from app.grading.verdicts import Verdict, Verdicts
from app.sandbox.cases import Cases, cases_of
from app.sandbox.clock import Allowed, Step
from app.sandbox.ending import outcome_of, status_of
from app.sandbox.output import Printed
from app.sandbox.pool import Pool
from app.sandbox.program import Case, Outcome, Program, SandboxError

_LARGE, _LARGE_OUTPUT = 2**14, 2**18
# In all, of the call's time. It leaves most of WAITING_SECONDS for waiting.
_FREE_START_SECONDS = 60


class Grading(Struct, frozen=True, omit_defaults=True):
    """The part of a request that no solution is given before its case starts."""

    expected: tuple[bytes | None, ...]
    """Each case's output or, if it has arguments, its return value as JSON."""
    comparison: Comparison
    calls: tuple[harness.Call, ...] = ()
    """One for each case, if they call a function or run a test."""
    function: str = ""
    checker: Program | None = None
    stops_at_failure: bool = False


class Grader:
    def __init__(self, grading: Grading, program: Program) -> None:
        self.grading, self.verdicts = grading, Verdicts(program)
        self._left, self._free_starts = program.seconds, float(_FREE_START_SECONDS)
        self._checker: Cases | None = None
        self._broken_checker: str | None = None

    @asynccontextmanager
    async def opened(
        self, pool: Pool, program: Program, its_checker: Program | None, payer: str
    ) -> AsyncIterator[None]:
        """Takes the first sandbox, for programs that have their layers. Raises SandboxError."""
        async with AsyncExitStack() as stack:
            if self.grading.calls:
                program = harness.around(program, self.grading.function)
            if its_checker:
                self._checker = cases_of(stack, pool, checker.with_three_files(its_checker), payer)
            self._cases = cases_of(stack, pool, program, payer)
            await self._cases.start()
            yield

    async def run(self, make_room: Callable[[], Awaitable[object]]) -> Outcome:
        """The totals, with the compiler's words as the output. Raises SandboxError."""
        program = self._cases.program
        try:
            async with asyncio.timeout(program.most_seconds):
                built = await self._cases.compile()
                is_built = status_of(program, built.ending) == "ok"
                steps = await self._run_all() if is_built else []
        except TimeoutError:
            raise SandboxError("the machine was too busy to judge the cases in time") from None
        if self.verdicts.size + len(built.stderr) > _LARGE_OUTPUT:
            await make_room()
        said = built.stderr[: program.tier.output // 4].decode(errors="replace")
        return replace(
            outcome_of(program, replace(built.ending, has_run=is_built), Printed(said, "", said)),
            milliseconds=round(sum(each.milliseconds for each in steps), 2),
            compile_milliseconds=built.milliseconds if program.language.compile else 0,
            cpu_milliseconds=round(sum(each.cpu_milliseconds or 0 for each in steps), 2) or None,
            memory_peak=max(each.ending.memory_peak or 0 for each in (built, *steps)) or None,
        )

    async def _run_all(self) -> list[Step]:
        program, grading = self._cases.program, self.grading
        self._steps: list[Step] = []
        if self._checker:
            await self._checker.start()
            self._steps.append(built := await self._checker.compile())
            if status_of(self._checker.program, built.ending) != "ok":
                self._broken_checker = (
                    built.stderr.decode(errors="replace") or "It did not compile."
                )
        for index, case in enumerate(program.cases):
            if self._left <= 0:
                break
            verdict = await self._judge(
                case, grading.expected[index], *grading.calls[index : index + 1]
            )
            self.verdicts.add(verdict)
            if grading.stops_at_failure and not verdict.passed:
                self.verdicts.stopped = True
                break
        return self._steps

    async def _run(self, cases: Cases, case: Case, seconds: float) -> Step:
        """Within `seconds` of CPU and the call's time, beside what its language takes to start."""
        program, share = cases.program, min(1, cases.program.tier.cpu)
        start = program.language.start_ms / 1000 if self._free_starts > 0 else 0
        left = max(self._left, 0) if cases is self._cases else seconds
        allowed = Allowed(start + min(seconds, left * share), start + min(2 * seconds + 1, left))
        step = await cases.run(case, allowed)
        free = min(start, step.busy_seconds)
        self._free_starts -= free / share
        self._left -= (step.busy_seconds - free) / share + step.asleep_seconds + step.lost_seconds
        self._steps.append(replace(step, stdout=b"", stderr=b""))
        return step

    async def _judge(
        self, case: Case, expected: bytes | None, call: harness.Call | None = None
    ) -> Verdict:
        program, comparison, mark = self._cases.program, self.grading.comparison, harness.new_mark()
        sent = replace(case, stdin=harness.header(call, mark) + case.stdin) if call else case
        step, returned = await self._run(self._cases, sent, program.case_seconds), None
        if call:
            stdout, returned = harness.split(step.stdout, mark)
            step = replace(step, stdout=stdout)
        verdict = Verdict(step, status_of(program, step.ending))
        if verdict.status != "ok":
            return verdict
        if call and returned is None:
            end = "the function returned" if call.test is None else "the test's end"
            return replace(verdict, status="error", message=f"It exited before {end}.")
        given, answer = case.stdin, step.stdout
        matches: Callable[[bytes, bytes], bool] = comparison.matches
        if call and call.test is None and returned is not None:
            given, answer, matches = bytes(call.arguments), returned, comparison.returns
            verdict = replace(verdict, returned=returned)
        if self._checker:
            return await self._check(
                verdict, checker.case_for(given, answer, expected or b""), answer
            )
        if expected is None:
            return replace(verdict, passed=True)
        is_large = len(answer) + len(expected) > _LARGE
        return replace(
            verdict, passed=await in_thread_if(is_large, lambda: matches(answer, expected))
        )

    async def _check(self, verdict: Verdict, case: Case, answer: bytes) -> Verdict:
        assert self._checker is not None
        if self._broken_checker:
            return replace(verdict, status="checker_error", message=self._broken_checker)
        step = await self._run(self._checker, case, checker.CHECKER_SECONDS)
        said = (step.stdout + step.stderr)[-_LARGE:].decode(errors="replace").strip()
        if (accepted := checker.accepts(self._checker.program, step, answer)) is None:
            status = status_of(self._checker.program, step.ending)
            ended = f"{status}, with exit code {step.ending.exit_code}"
            return replace(verdict, status="checker_error", message=said or ended)
        return replace(verdict, passed=accepted, message=said)
