"""The verdicts of a call's cases, cut to fit its answer."""

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from app.sandbox.clock import Step
from app.sandbox.hints import hint
from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program
from tollbox.contract.receipts import json_hash
from tollbox.contract.runs import CaseResult, ExecuteResult

_SKIPPED = CaseResult("skipped", False, "", "", None, 0, None)
_MESSAGE, _RETURNED = 1000, 1000


class Verdict(Struct, frozen=True):
    step: Step
    status: str
    passed: bool = False
    returned: bytes | None = None
    message: str = ""


class Verdicts:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._cases: list[CaseResult] = []
        # Each case is sure of an equal part of half the output limit. A quarter goes to whichever
        # need more first, and the last quarter is the compiler's.
        self._share = program.tier.output // 2 // len(program.cases)
        self._spare = program.tier.output // 4
        self.size = 0
        self.stopped = False
        """Whether the rest were skipped on request."""

    def add(self, verdict: Verdict) -> None:
        step, message = verdict.step, verdict.message[-_MESSAGE:]
        room = self._share + (0 if verdict.status == "output_limit" else self._spare)
        # The end of stderr is where a traceback is.
        kept = min(len(step.stderr), max(room // 2, room - len(step.stdout)))
        stdout, stderr = step.stdout[: room - kept], step.stderr[len(step.stderr) - kept :]
        self._spare -= max(0, len(stdout) + kept - self._share)
        self.size += len(stdout) + kept + len(message)
        returned = _shown(verdict.returned)
        is_cut = len(stdout) + kept < len(step.stdout) + len(step.stderr)
        is_cut |= verdict.returned is not None and returned is UNSET
        self._cases.append(
            CaseResult(
                verdict.status,
                verdict.passed,
                stdout.decode(errors="replace"),
                stderr.decode(errors="replace"),
                step.ending.exit_code,
                step.milliseconds,
                step.cpu_milliseconds,
                is_cut,
                returned,
                message or None,
            )
        )

    def added_to(
        self, result: ExecuteResult, outcome: Outcome, languages: Languages
    ) -> ExecuteResult:
        """`result` is what `outcome` alone gives."""
        count = len(self._program.cases)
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
        is_late = len(self._cases) < count and not self.stopped
        return replace(result, status="timeout") if is_late else result


def _shown(returned: bytes | None) -> object:
    """A small value that every reader of JSON, and so a receipt, takes unchanged."""
    if (
        returned is None
        or len(returned) > _RETURNED
        or returned.count(b"[") + returned.count(b"{") > 100
    ):
        return UNSET
    try:
        json_hash({"": (value := msgspec.json.decode(returned))})
    except (ValueError, msgspec.DecodeError):
        return UNSET
    return value
