"""Judges each case as it ends, and adds the verdicts to the run's answer."""

from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.grading.comparison import Comparison
from app.sandbox.ending import status_of
from app.sandbox.hints import hint
from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program
from app.sandbox.supervisor import Step
from tollbox.contract.runs import CaseResult, ExecuteResult

_LARGE = 2**14
_SKIPPED = CaseResult("skipped", False, "", "", None, 0, None)


class Grading(Struct, frozen=True):
    """The part of a request that no sandbox is given."""

    expected: tuple[bytes | None, ...]
    comparison: Comparison


class Grader:
    def __init__(self, grading: Grading, program: Program) -> None:
        self._grading, self._program = grading, program
        self._cases: list[CaseResult] = []
        # Each case is sure of an equal part of half the output limit. A quarter goes to whichever
        # need more first, and the last quarter is the compiler's.
        self._share = program.tier.output // 2 // len(grading.expected)
        self._spare = program.tier.output // 4

    async def on_case(self, step: Step) -> None:
        expected = self._grading.expected[len(self._cases)]
        matches = self._grading.comparison.matches
        status, exit_code = status_of(self._program, step.ending), step.ending.exit_code
        if (passed := status == "ok") and expected is not None:
            passed = await in_thread_if(
                len(step.stdout) + len(expected) > _LARGE, lambda: matches(step.stdout, expected)
            )
        room = self._share + (0 if status == "output_limit" else self._spare)
        # The end of stderr is where a traceback is.
        kept = min(len(step.stderr), max(room // 2, room - len(step.stdout)))
        stdout, stderr = step.stdout[: room - kept], step.stderr[len(step.stderr) - kept :]
        self._spare -= max(0, len(stdout) + kept - self._share)
        is_cut = len(stdout) + kept < len(step.stdout) + len(step.stderr)
        texts = (stdout.decode(errors="replace"), stderr.decode(errors="replace"))
        times = (step.milliseconds, step.cpu_milliseconds)
        self._cases.append(CaseResult(status, passed, *texts, exit_code, *times, is_cut))

    def with_verdicts(
        self, result: ExecuteResult, outcome: Outcome, languages: Languages
    ) -> ExecuteResult:
        """`result` is what `outcome` alone gives."""
        count = len(self._grading.expected)
        cases = self._cases + [_SKIPPED] * (count - len(self._cases))
        passed = sum(case.passed for case in cases)
        result = replace(result, success=passed == count, passed=passed, cases=cases)
        if outcome.status != "ok":
            return result
        result = replace(result, output=f"{outcome.output}{passed} of {count} cases passed.\n")
        if failed := next((case for case in self._cases if case.status != "ok"), None):
            ending = {"status": failed.status, "exit_code": failed.exit_code}
            alone = replace(outcome, output=failed.stderr, stderr=failed.stderr, **ending)
            return replace(
                result, hint=hint(self._program, alone, languages) or result.hint, **ending
            )
        return replace(result, status="timeout") if len(self._cases) < count else result
