"""Judges each case as it ends, and adds the verdicts to the run's answer."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.executions.cases.comparison import Comparison
from app.executions.result import hint
from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program
from app.sandbox.supervisor import Step

_LARGE = 2**14
_SKIPPED = {"status": "skipped", "passed": False, "stdout": "", "stderr": "", "exitCode": None}
_SKIPPED |= {"executionTime": 0, "cpuTime": None}


class Grading(Struct, frozen=True):
    """The part of a request that no sandbox is given."""

    expected: tuple[bytes | None, ...]
    comparison: Comparison


class Grader:
    def __init__(self, grading: Grading, program: Program) -> None:
        self._grading, self._program = grading, program
        self._cases: list[dict[str, Any]] = []
        # Each case is sure of an equal part of half the output limit. A quarter goes to whichever
        # need more first, and the last quarter is the compiler's.
        self._share = program.tier.output // 2 // len(grading.expected)
        self._spare = program.tier.output // 4

    async def on_case(self, step: Step) -> None:
        expected, matches = (
            self._grading.expected[len(self._cases)],
            self._grading.comparison.matches,
        )
        if (passed := step.status == "ok") and expected is not None:
            passed = await in_thread_if(
                len(step.stdout) + len(expected) > _LARGE, lambda: matches(step.stdout, expected)
            )
        room = self._share + (0 if step.status == "output_limit" else self._spare)
        # The end of stderr is where a traceback is.
        kept = min(len(step.stderr), max(room // 2, room - len(step.stdout)))
        stdout, stderr = step.stdout[: room - kept], step.stderr[len(step.stderr) - kept :]
        self._spare -= max(0, len(stdout) + kept - self._share)
        is_cut = len(stdout) + kept < len(step.stdout) + len(step.stderr)
        self._cases.append(
            {
                "status": step.status,
                "passed": passed,
                "stdout": stdout.decode(errors="replace"),
                "stderr": stderr.decode(errors="replace"),
                "exitCode": step.exit_code,
                "executionTime": step.milliseconds,
                "cpuTime": step.cpu_milliseconds,
                **({"truncated": True} if is_cut else {}),
            }
        )

    def verdicts(self, outcome: Outcome, languages: Languages) -> dict[str, Any]:
        """The fields to put over those that `outcome` alone would give."""
        count = len(self._grading.expected)
        cases = self._cases + [_SKIPPED] * (count - len(self._cases))
        passed = sum(case["passed"] is True for case in cases)
        fields: dict[str, Any] = {"success": passed == count, "passed": passed, "cases": cases}
        if outcome.status != "ok":
            return fields
        fields["output"] = f"{outcome.output}{passed} of {count} cases passed.\n"
        if failed := next((case for case in self._cases if case["status"] != "ok"), None):
            fields |= {"status": failed["status"], "exitCode": failed["exitCode"]}
            said = dict.fromkeys(("output", "stderr"), failed["stderr"])
            alone = replace(outcome, status=failed["status"], exit_code=failed["exitCode"], **said)
            if advice := hint(self._program, alone, languages):
                fields["hint"] = advice
        elif len(self._cases) < count:
            fields["status"] = "timeout"
        return fields
