"""A checker: the buyer's program that says whether an output is right, as testlib's do."""

import re

from msgspec.structs import replace

from app.sandbox.clock import Step
from app.sandbox.ending import status_of
from app.sandbox.languages import cold_boot
from app.sandbox.program import Case, Program

CHECKER_SECONDS = 10
_FILES = ("input.txt", "output.txt", "expected.txt")
_WRITE_FILES = 'read -r a b; head -c "$a" >{}; head -c "$b" >{}; cat >{}; exec "$@" </dev/null'
# testlib's `_fail`, a panic in Rust, a command that did not start, and a signal.
_CRASH_CODES = {3, 101, *range(126, 255)}
# Many languages exit with 1 or 2 when they crash, as a checker does when it rejects.
_CRASH_REPORT = re.compile(
    rb"^(Traceback \(most recent|(Syntax|Indentation|Tab)Error|Node\.js v\d|Exception in thread"
    rb"|goroutine \d+ \[|Execution halted|stack traceback:|\S+ \[ERROR\]|main\.rb:.*Error\)$"
    rb"|main\.sh: line \d+: )",
    re.MULTILINE,
)


def with_three_files(checker: Program) -> Program:
    """Each of its cases first saves its input as the files whose paths are its arguments."""
    language = checker.language
    run = f"sh -c '{_WRITE_FILES.format(*_FILES)}' sh {language.run.strip()}"
    language = replace(language, run=run, boot=cold_boot(language.name, language.main))
    return replace(checker, language=language, cases=(Case(b"", _FILES),))


def case_for(given: bytes, printed: bytes, expected: bytes) -> Case:
    return Case(b"%d %d\n%b%b%b" % (len(given), len(printed), given, printed, expected), _FILES)


def accepts(checker: Program, step: Step, printed: bytes) -> bool | None:
    """None if it crashed, or met a limit. It may repeat what the solution `printed`."""
    if (status := status_of(checker, step.ending)) != "error":
        return status == "ok" or None
    said = (
        step.stderr.replace(printed.strip(), b"", 1)
        if _CRASH_REPORT.search(printed)
        else step.stderr
    )
    has_crashed = step.ending.exit_code in _CRASH_CODES or _CRASH_REPORT.search(said[-8000:])
    return None if has_crashed else False
