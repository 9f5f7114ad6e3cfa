"""Turns a request that fits its schema into a program, or says what is wrong with it."""

import base64
import string
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.errors import InvalidError, TooLargeError
from app.http import contract
from app.http.bodies import Incoming, is_large
from app.sandbox.languages import SPELLINGS
from app.sandbox.program import Program, path_fault
from app.sandbox.tiers import TIERS, Tier
from app.units import MIB

MAX_CODE_BYTES = MIB
MAX_STDIN_BYTES = MIB
MAX_FILE_BYTES = 16 * MIB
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

    @property
    def tier(self) -> Tier:
        return self.without_files.tier

    def program(self) -> Program:
        files = {path: _decode(entry) for path, entry in self.files.items()}
        return replace(self.without_files, files=files)


def read_program(fields: dict[str, Any], tier: Tier, seconds: float | None = None) -> Program:
    return read_request(fields, tier, seconds).program()


async def validate(request: Incoming, fields: dict[str, Any]) -> RunRequest:
    """The body of the paid call, checked against its schema and our limits. Raises ApiError."""

    def read() -> RunRequest:
        return read_request(contract.check("execute-request", fields), TIERS[fields["tier"]])

    return await in_thread_if(is_large(request), read)


def read_request(fields: dict[str, Any], tier: Tier, seconds: float | None = None) -> RunRequest:
    language = SPELLINGS[fields["language"]]
    seconds = fields.get("timeoutSecs", seconds or tier.seconds)
    if seconds > tier.seconds:
        raise InvalidError(
            "invalid_request", f"timeoutSecs may be at most {tier.seconds} on the {tier.name} tier."
        )
    stdin = fields.get("stdin", "").encode()
    _check_size("stdin", len(stdin), MAX_STDIN_BYTES)
    files = _check_files(fields.get("files", []), language.main)
    program = Program(language, tier, clean_code(fields["code"]), float(seconds), stdin)
    return RunRequest(program, files)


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
