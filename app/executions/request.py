"""Turns a request that fits its schema into a program, or says what is wrong with it."""

import base64
import re
import string
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from app.executions.billing import BillRequest
from app.grading.grader import Grading
from app.packages.requirements import own_registry, parse
from app.sandbox.languages import Language, Languages
from app.sandbox.program import Program, path_fault
from app.sandbox.tiers import Tier
from app.units import MIB
from tollbox.contract.errors import InvalidError, TooLargeError
from tollbox.contract.runs import ProgramRequest, Upload

MAX_CODE_BYTES = MIB
MAX_STDIN_BYTES = MIB
MAX_CASE_STDIN_BYTES = 16 * MIB
MAX_FILE_BYTES = 16 * MIB
MAX_ARGS_AND_ENV_BYTES = 64 * 1024
_WHITE_SPACE = string.whitespace.encode()
_BASE64_DIGITS = f"{string.ascii_letters}{string.digits}+/".encode()


def clean_code(code: str) -> str:
    """Without a byte-order mark or CRLF, which Bash would take for parts of a command."""
    check_size("code", len(code.encode()), MAX_CODE_BYTES)
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


class CheckedRun(Struct, frozen=True):
    """A valid request whose files are still as they were sent, since only a buyer's are decoded."""

    without_files: Program
    files: dict[str, Upload]
    grading: Grading | None = None
    bill: BillRequest = BillRequest()

    @property
    def tier(self) -> Tier:
        return self.without_files.tier

    def program(self) -> Program:
        files = {path: _decode(entry) for path, entry in self.files.items()}
        return replace(self.without_files, files=files)


def check_fits(language: Language, tier: Tier) -> None:
    if tier.memory < language.least_memory_mib * MIB:
        needs = f"{language.name} needs {language.least_memory_mib} MiB of memory"
        message = f"{needs}, and the {tier.name} tier has {tier.memory // MIB}: take a larger one."
        raise InvalidError("invalid_request", message)


def check_run(asked: ProgramRequest, tier: Tier, languages: Languages) -> CheckedRun:
    """Against the limits that no schema can state. Raises ApiError."""
    language = languages[asked.language]
    check_fits(language, tier)
    if (is_notebook := asked.mode == "notebook") and not language.notebook:
        having = " and ".join(name for name, each in languages.items() if each.notebook)
        raise invalid(f"mode may be notebook only for {having}")
    if (seconds := asked.timeout_secs or float(tier.seconds)) > tier.seconds:
        raise invalid(f"timeoutSecs may be at most {tier.seconds} on the {tier.name} tier")
    check_size("stdin", len(stdin := asked.stdin.encode()), MAX_STDIN_BYTES)
    files = _check_files(asked.files, language.main)
    check_args_and_env(args := tuple(asked.args), asked.env)
    code = clean_code(asked.code)
    program = Program(language, tier, code, seconds, stdin, {}, args, asked.env, is_notebook)
    wanted = (parse(each, own_registry(language), "packages") for each in asked.packages)
    program = replace(
        program,
        packages=tuple(f"{it.registry}:{it}" for it in wanted),
        compiler_options=_compiler_options(asked, language),
    )
    return CheckedRun(program, files, bill=BillRequest(asked.metered))


def _compiler_options(asked: ProgramRequest, language: Language) -> tuple[str, ...]:
    options = tuple(" ".join(asked.compiler_options).split())
    if options and not language.takes_options:
        raise invalid(f"compilerOptions cannot go with {language.name}")
    check_args_and_env(options, {}, "compilerOptions")
    for option in options:
        if not re.fullmatch(language.takes_options, option, re.ASCII):
            takes = "a standard, and flags that start with -O, -D, -U, -W, -f, -m, -l, -I or -g"
            raise invalid(f"compilerOptions has {option[:40]!r}, but {language.name} takes {takes}")
    return options


def invalid(fault: str) -> InvalidError:
    return InvalidError("invalid_request", f"{fault}.")


def case_input(name: str, text: str) -> bytes:
    check_size(name, len(encoded := text.encode()), MAX_CASE_STDIN_BYTES)
    return encoded


def check_args_and_env(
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


def _check_files(entries: list[Upload], main: str) -> dict[str, Upload]:
    files: dict[str, Upload] = {}
    folders, size = {"out"}, 0
    for index, entry in enumerate(entries):
        path = entry.path.replace("\\", "/").removeprefix("./")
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
    check_size("files", size, MAX_FILE_BYTES)
    return files


def _decoded_size(index: int, entry: Upload) -> int:
    content = entry.content.encode()
    if entry.encoding != "base64":
        return len(content)
    packed = content.translate(None, _WHITE_SPACE)  # The base64 command wraps its lines.
    digits = packed.rstrip(b"=")
    padding, needed = len(packed) - len(digits), -len(digits) % 4
    is_whole = padding == needed < 3 or (bool(digits) and not needed)
    if not is_whole or digits.translate(None, _BASE64_DIGITS):
        raise InvalidError("invalid_request", f"files[{index}].content is not base64.")
    return len(digits) * 3 // 4


def _decode(entry: Upload) -> bytes:
    content = entry.content.encode()
    return base64.b64decode(content) if entry.encoding == "base64" else content


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        message = f"{name} may be at most {limit // MIB} MiB ({limit} bytes); this is {size}."
        raise TooLargeError("too_large", message)
