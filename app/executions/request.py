"""Turns a request that fits its schema into a program, or says what is wrong with it."""

import base64
import re
import string
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.errors import InvalidError, TooLargeError
from app.executions.billing import BillRequest
from app.executions.cases.comparison import Comparison
from app.executions.cases.grader import Grading
from app.http.bodies import Incoming, checked, is_large, take_ignored
from app.receipts import json_hash
from app.sandbox.languages import LANGUAGES, Language, Languages, by_spelling
from app.sandbox.program import Case, Program, path_fault
from app.sandbox.tiers import TIERS, Tier
from app.units import MIB

MAX_CODE_BYTES = MIB
MAX_STDIN_BYTES = MIB
MAX_CASE_STDIN_BYTES = 16 * MIB
CASE_SECONDS = 2
MAX_FILE_BYTES = 16 * MIB
MAX_ARGS_AND_ENV_BYTES = 64 * 1024
_WHITE_SPACE = string.whitespace.encode()
_BASE64_DIGITS = f"{string.ascii_letters}{string.digits}+/".encode()


def clean_code(code: str) -> str:
    """Without a byte-order mark or CRLF, which Bash would take for parts of a command."""
    _check_size("code", len(code.encode()), MAX_CODE_BYTES)
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


class RunRequest(Struct, frozen=True):
    """A valid request whose files are still as they were sent, since only a buyer's are decoded."""

    without_files: Program
    files: dict[str, dict[str, str]]
    grading: Grading | None = None
    bill: BillRequest = BillRequest()

    @property
    def tier(self) -> Tier:
        return self.without_files.tier

    def program(self) -> Program:
        files = {path: _decode(entry) for path, entry in self.files.items()}
        return replace(self.without_files, files=files)


def read_program(
    fields: dict[str, Any],
    tier: Tier,
    seconds: float | None = None,
    languages: Languages = LANGUAGES,
) -> Program:
    return read_request(fields, tier, seconds, languages).program()


async def validate(
    request: Incoming,
    fields: dict[str, Any],
    languages: Languages = LANGUAGES,
    adapt: Callable[[dict[str, Any]], object] = lambda _: None,
) -> RunRequest:
    """The body of the paid call, checked against its schema and our limits. Raises ApiError.

    `adapt` may change the fields first, though a receipt is for the request as it was sent."""

    def read() -> RunRequest:
        as_sent = _hash_for_receipt(fields) if fields.get("receipt") else None
        adapt(fields)
        checked(request, "execute-request", fields, languages)
        run = read_paid_call(fields, languages)
        if not fields.get("receipt"):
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


def check_fits(language: Language, tier: Tier) -> None:
    if tier.memory < language.least_memory_mib * MIB:
        needs = f"{language.name} needs {language.least_memory_mib} MiB of memory"
        message = f"{needs}, and the {tier.name} tier has {tier.memory // MIB}: take a larger one."
        raise InvalidError("invalid_request", message)


def read_request(
    fields: dict[str, Any],
    tier: Tier,
    seconds: float | None = None,
    languages: Languages = LANGUAGES,
) -> RunRequest:
    language = languages.get(name := fields["language"]) or by_spelling(languages.values())[name]
    check_fits(language, tier)
    if (is_notebook := fields.get("mode") == "notebook") and not language.notebook:
        having = " and ".join(name for name, each in languages.items() if each.notebook)
        raise InvalidError("invalid_request", f"mode may be notebook only for {having}.")
    seconds = fields.get("timeoutSecs", seconds or tier.seconds)
    if seconds > tier.seconds:
        raise InvalidError(
            "invalid_request", f"timeoutSecs may be at most {tier.seconds} on the {tier.name} tier."
        )
    stdin = fields.get("stdin", "").encode()
    _check_size("stdin", len(stdin), MAX_STDIN_BYTES)
    files = _check_files(fields.get("files", []), language.main)
    args, env = tuple(fields.get("args", ())), fields.get("env", {})
    _check_args_and_env(args, env)
    code = clean_code(fields["code"])
    program = Program(language, tier, code, float(seconds), stdin, {}, args, env, is_notebook)
    return RunRequest(program, files, bill=BillRequest(fields.get("metered")))


def read_paid_call(fields: dict[str, Any], languages: Languages) -> RunRequest:
    """Only the paid call names a tier, and may have cases."""
    run = read_request(fields, TIERS[fields["tier"]], languages=languages)
    program, tier = run.without_files, run.tier
    if "cases" not in fields:
        if stray := fields.keys() & {"caseTimeoutSecs", "compare", "tolerance"}:
            raise InvalidError("invalid_request", f"{min(stray)} is only for a request with cases.")
        return run
    seconds = float(fields.get("caseTimeoutSecs", CASE_SECONDS))
    tolerance = float(fields["tolerance"]) if "tolerance" in fields else None
    comparison = Comparison(fields.get("compare", "lines"), tolerance)
    is_judged = any("expectedOutput" in each for each in fields["cases"])
    faults = {
        "cases need the script mode": program.is_notebook,
        "tolerance cannot go with an exact comparison": comparison.by == "exact"
        and tolerance is not None,
        "compare and tolerance need a case with an expectedOutput": not is_judged
        and comparison != Comparison(),
        f"caseTimeoutSecs may be at most {tier.seconds} on the {tier.name} tier": seconds
        > tier.seconds,
    }
    if fault := next(filter(faults.get, faults), None):
        raise InvalidError("invalid_request", f"{fault}.")
    cases, expected = [], []
    for index, given in enumerate(fields["cases"]):
        name = f"cases[{index}].stdin"
        stdin = case_input(name, given["stdin"]) if "stdin" in given else program.stdin
        cases.append(Case(stdin, tuple(given.get("args", program.args))))
        expected.append(given["expectedOutput"].encode() if "expectedOutput" in given else None)
        _check_size(f"cases[{index}].expectedOutput", len(expected[-1] or b""), tier.output)
        if "args" in given:
            _check_args_and_env(cases[-1].args, {}, f"cases[{index}].args")
    with_cases = replace(program, cases=tuple(cases), case_seconds=seconds)
    return replace(run, without_files=with_cases, grading=Grading(tuple(expected), comparison))


def case_input(name: str, text: str) -> bytes:
    _check_size(name, len(encoded := text.encode()), MAX_CASE_STDIN_BYTES)
    return encoded


def _check_args_and_env(
    args: tuple[str, ...], env: dict[str, str], what: str = "args and env"
) -> None:
    for name in env:
        if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            rule = "a name has letters, digits and _, and does not start with a digit"
            raise InvalidError("invalid_request", f"env has {name[:40]!r}, but {rule}.")
    joined = "".join((*args, *env, *env.values())).encode()
    if b"\0" in joined:
        raise InvalidError("invalid_request", f"{what} must not contain NUL.")
    if len(joined) > MAX_ARGS_AND_ENV_BYTES:
        message = f"{what} may be at most {MAX_ARGS_AND_ENV_BYTES} bytes together."
        raise TooLargeError("too_large", message)


def _check_files(entries: list[dict[str, str]], main: str) -> dict[str, dict[str, str]]:
    files: dict[str, dict[str, str]] = {}
    folders, size = {"out"}, 0
    for index, entry in enumerate(entries):
        path = entry["path"].replace("\\", "/").removeprefix("./")
        if fault := path_fault(path):
            raise InvalidError("invalid_request", f"files[{index}].path {fault}.")
        parents = {str(parent) for parent in PurePosixPath(path).parents}
        if main in (path, *parents):
            raise InvalidError("invalid_request", f"files[{index}].path: {main} is the code's own.")
        if path in files or path in folders or any(each in files for each in parents):
            raise InvalidError(
                "invalid_request", f"files[{index}].path is already the name of a file or folder."
            )
        folders |= parents
        files[path] = entry
        size += _decoded_size(index, entry)
    _check_size("files", size, MAX_FILE_BYTES)
    return files


def _decoded_size(index: int, entry: dict[str, str]) -> int:
    content = entry["content"].encode()
    if entry.get("encoding") != "base64":
        return len(content)
    packed = content.translate(None, _WHITE_SPACE)  # The base64 command wraps its lines.
    digits = packed.rstrip(b"=")
    padding, needed = len(packed) - len(digits), -len(digits) % 4
    is_whole = padding == needed < 3 or (bool(digits) and not needed)
    if not is_whole or digits.translate(None, _BASE64_DIGITS):
        raise InvalidError("invalid_request", f"files[{index}].content is not base64.")
    return len(digits) * 3 // 4


def _decode(entry: dict[str, str]) -> bytes:
    content = entry["content"].encode()
    return base64.b64decode(content) if entry.get("encoding") == "base64" else content


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        message = f"{name} may be at most {limit // MIB} MiB ({limit} bytes); this is {size}."
        raise TooLargeError("too_large", message)
