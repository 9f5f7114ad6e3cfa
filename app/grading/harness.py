"""Cases that call a function or run a test: the code around the solution, and what it prints."""

import functools
import json
import secrets
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from app.sandbox.languages import LANGUAGES, Language
from app.sandbox.preloads import imported
from app.sandbox.program import Program, without_fence


class Call(Struct, frozen=True, omit_defaults=True):
    """Has one of the two."""

    arguments: msgspec.Raw = msgspec.Raw()
    test: str | None = None


def has_harness(language: Language) -> bool:
    return language.boot.is_python or language.is_node


@functools.cache
def _source(name: str) -> str:
    return (Path(__file__).with_name("inside") / name).read_text().rstrip()


def around(program: Program, function: str) -> Program:
    solution = without_fence(program.code)
    if program.language.is_node:
        call = f"((__source) => eval(__source), {json.dumps(function)})"
        return replace(program, code=f"{solution}\n;{_source('javascript.js')}{call};\n")
    # So that the sandbox imports them ahead, as it would for the solution alone.
    ahead = sorted(imported(solution) & {each.package for each in LANGUAGES["python"].preloads})
    lines = [*(f"import {name}" for name in ahead), _source("python.py")]
    return replace(program, code="\n".join([*lines, f"main({solution!r}, {function!r})\n"]))


def new_mark() -> bytes:
    return secrets.token_hex(16).encode()


def header(call: Call, mark: bytes) -> bytes:
    """The first line of the case's input."""
    given = {"arguments": call.arguments} if call.test is None else {"test": call.test}
    return msgspec.json.encode(given | {"mark": mark.decode()}) + b"\n"


def split(stdout: bytes, mark: bytes) -> tuple[bytes, bytes | None]:
    """What the solution printed, and the JSON that it returned, or None if it never did."""
    before, found, rest = stdout.partition(mark)
    value, _, after = rest.partition(b"\n")
    return before + after, value if found else None
