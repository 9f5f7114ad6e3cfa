"""The answer to a run."""

from app.sandbox.hints import FAILED, hint, limit_sentence
from app.sandbox.languages import Languages
from app.sandbox.program import Outcome, Program
from tollbox.contract.runs import ExecuteResult


def describe(
    execution_id: str, program: Program, outcome: Outcome, languages: Languages
) -> ExecuteResult:
    advice = hint(program, outcome, languages)
    output = outcome.output
    if last := limit_sentence(program, outcome) or (outcome.status in FAILED and advice):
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
        packages=outcome.packages,
    )
