"""The answer to a run."""

import signal

from app.sandbox.hints import FAILED, hint, limit_sentence
from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program
from tollbox.contract.runs import ExecuteResult


def describe(
    execution_id: str, program: Program, outcome: Outcome, languages: Languages
) -> ExecuteResult:
    advice = hint(program, outcome, languages)
    output = outcome.output
    # Short of a limit, only the program itself can have sent SIGKILL, so that is no news.
    is_unexplained = outcome.status in FAILED and outcome.exit_code != 128 + signal.SIGKILL
    if last := limit_sentence(program, outcome) or (is_unexplained and advice):
        output += f"{last}\n" if output[-1:] in ("", "\n") else f"\n{last}\n"
    return ExecuteResult(
        success=outcome.status == "ok",
        output=output,
        execution_time=outcome.milliseconds,
        compile_time=outcome.compile_milliseconds,
        cpu_time=outcome.cpu_milliseconds,
        execution_id=execution_id,
        status=outcome.status,
        exit_code=outcome.exit_code,
        stdout=outcome.stdout,
        stderr=outcome.stderr,
        memory_peak=outcome.memory_peak,
        files=list(outcome.files),
        omitted_files=list(outcome.omitted),
        hint=advice,
    )
