"""The paid call's request: a program, and perhaps its test cases and a wish for a receipt."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.executions.request import (
    MAX_CODE_BYTES,
    CheckedRun,
    case_input,
    check_args_and_env,
    check_run,
    check_size,
    clean_code,
    invalid,
)
from app.grading.comparison import Comparison
from app.grading.grader import Grading
from app.grading.harness import Call, has_harness
from app.sandbox.languages import LANGUAGES, Languages
from app.sandbox.program import Case, Program, without_fence
from app.sandbox.tiers import TIERS
from app.web import contract
from app.web.bodies import Incoming, is_large, parsed, take_ignored
from tollbox.contract import runs
from tollbox.contract.errors import InvalidError
from tollbox.contract.receipts import json_hash
from tollbox.contract.runs import ExecuteRequest

CASE_SECONDS = 2.0
_ONLY_WITH_CASES = {
    "case_timeout_secs",
    "compare",
    "tolerance",
    "function",
    "checker",
    "stop_at_failure",
}


async def validate(
    request: Incoming,
    fields: dict[str, Any],
    languages: Languages = LANGUAGES,
    adapt: Callable[[dict[str, Any]], object] = lambda _: None,
) -> CheckedRun:
    """The body of the paid call, checked against its schema and our limits. Raises ApiError.

    `adapt` may change the fields first, though a receipt is for the request as it was sent."""

    def read() -> CheckedRun:
        as_sent = _hash_for_receipt(fields) if fields.get("receipt") else None
        adapt(fields)
        asked = parsed(request, ExecuteRequest, fields, languages)
        run = check_execution(asked, languages)
        if not asked.receipt:
            return run
        bill = replace(run.bill, request_hash=as_sent, ignored=take_ignored(request))
        return replace(run, bill=bill)

    return await in_thread_if(is_large(request), read)


def _hash_for_receipt(fields: dict[str, Any]) -> str:
    try:
        return json_hash(fields)
    except ValueError:
        message = "A request for a receipt may hold only finite numbers, and integers below 2**53."
        raise InvalidError("invalid_request", message) from None


def check_execution(asked: ExecuteRequest, languages: Languages) -> CheckedRun:
    """Raises ApiError."""
    run = check_run(asked, tier := TIERS[asked.tier or "standard"], languages)
    program = run.without_files
    if asked.cases is None:
        for field in msgspec.structs.fields(asked):
            if field.name in _ONLY_WITH_CASES and getattr(asked, field.name) is not field.default:
                raise invalid(f"{field.encode_name} is only for a request with cases")
        return run
    if program.is_notebook:
        raise invalid("cases need the script mode")
    if (seconds := asked.case_timeout_secs or CASE_SECONDS) > tier.seconds:
        raise invalid(f"caseTimeoutSecs may be at most {tier.seconds} on the {tier.name} tier")
    read = [_case(f"cases[{at}]", each, asked, program) for at, each in enumerate(asked.cases)]
    cases, expected, calls = zip(*read, strict=True)
    if any(calls) and not has_harness(program.language):
        raise invalid("function and test are only for Python, JavaScript and TypeScript")
    if any(calls) and not all(calls):
        raise invalid(f"cases[{calls.index(None)}] needs a test, since other cases have one")
    grading = Grading(
        expected,
        _comparison(asked, expected),
        calls if any(calls) else (),
        asked.function or "",
        _checker(asked.checker, program, languages) if asked.checker else None,
        asked.stop_at_failure,
    )
    with_cases = replace(program, cases=cases, case_seconds=seconds)
    return replace(run, without_files=with_cases, grading=grading)


def _case(
    name: str, given: runs.Case, asked: ExecuteRequest, program: Program
) -> tuple[Case, bytes | None, Call | None]:
    stdin = program.stdin if given.stdin is None else case_input(f"{name}.stdin", given.stdin)
    case = Case(stdin, program.args if given.args is None else tuple(given.args))
    check_args_and_env(tuple(given.args or ()), {}, f"{name}.args")
    expected = None if given.expected_output is None else given.expected_output.encode()
    call = None
    if given.arguments is not None:
        if not asked.function or given.test or expected is not None:
            raise invalid(f"{name}.arguments needs function, and no test or expectedOutput")
        if given.expected_return is UNSET and not asked.checker:
            raise invalid(f"{name} needs an expectedReturn, or the request a checker")
        call = Call(msgspec.Raw(msgspec.json.encode(given.arguments)))
        expected = (
            None if given.expected_return is UNSET else msgspec.json.encode(given.expected_return)
        )
    elif given.expected_return is not UNSET or (asked.function and not given.test):
        raise invalid(f"{name} needs arguments, a list, to call the function with")
    elif given.test:
        check_size(f"{name}.test", len(given.test.encode()), MAX_CODE_BYTES)
        call = Call(test=without_fence(clean_code(given.test)))
    field = "expectedOutput" if given.arguments is None else "expectedReturn"
    check_size(f"{name}.{field}", len(expected or b""), program.tier.output)
    return case, expected, call


def _comparison(asked: ExecuteRequest, expected: tuple[bytes | None, ...]) -> Comparison:
    comparison = Comparison(asked.compare or "lines", asked.tolerance)
    if comparison.by == "exact" and comparison.tolerance is not None:
        raise invalid("tolerance cannot go with an exact comparison")
    if comparison != Comparison() and asked.checker:
        raise invalid("compare and tolerance cannot go with a checker")
    if comparison != Comparison() and all(each is None for each in expected):
        raise invalid("compare and tolerance need a case with an expectedOutput")
    return comparison


def _checker(given: runs.Checker, program: Program, languages: Languages) -> Program:
    fields = msgspec.to_builtins(given) | {"language": given.language.strip().lower()}
    try:
        asked = contract.convert(ExecuteRequest, fields, languages)
        return check_run(asked, program.tier, languages).program()
    except InvalidError as error:
        raise InvalidError(error.code, f"checker.{error.message}") from None
