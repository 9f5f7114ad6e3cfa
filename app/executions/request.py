"""Turns a request that fits its schema into a program, or says what is wrong with it."""

import base64
from pathlib import PurePosixPath
from typing import Any

from app.refusals import InvalidError, TooLargeError
from app.sandbox.languages import SPELLINGS
from app.sandbox.program import Program, path_fault
from app.sandbox.tiers import MIB, Tier

MAX_CODE_BYTES = MIB
MAX_STDIN_BYTES = MIB
MAX_FILE_BYTES = 16 * MIB


def clean_code(code: str) -> str:
    """Bash takes a byte-order mark and a carriage return for parts of a command."""
    _check_size("code", len(code.encode()), MAX_CODE_BYTES)
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


def read_program(fields: dict[str, Any], tier: Tier, seconds: float | None = None) -> Program:
    language = SPELLINGS[fields["language"]]
    seconds = fields.get("timeoutSecs", seconds or tier.seconds)
    if seconds > tier.seconds:
        raise InvalidError(
            "invalid_request", f"timeoutSecs may be at most {tier.seconds} on the {tier.name} tier."
        )
    stdin = fields.get("stdin", "").encode()
    _check_size("stdin", len(stdin), MAX_STDIN_BYTES)
    files = _read_files(fields.get("files", []), language.main)
    return Program(language, tier, clean_code(fields["code"]), float(seconds), stdin, files)


def _read_files(entries: list[dict[str, str]], main: str) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    folders = {"out"}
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
        files[path] = _read_content(index, entry)
    _check_size("files", sum(map(len, files.values())), MAX_FILE_BYTES)
    return files


def _read_content(index: int, entry: dict[str, str]) -> bytes:
    if entry.get("encoding") != "base64":
        return entry["content"].encode()
    try:
        # The base64 command wraps its lines.
        return base64.b64decode("".join(entry["content"].split()), validate=True)
    except ValueError:
        raise InvalidError("invalid_request", f"files[{index}].content is not base64.") from None


def _check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        message = f"{name} may be at most {limit // MIB} MiB ({limit} bytes); this is {size}."
        raise TooLargeError("too_large", message)
