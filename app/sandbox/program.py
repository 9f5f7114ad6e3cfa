"""What goes into a sandbox, and what comes out."""

import functools
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from app.sandbox.languages import LANGUAGES, Boot, Language, cold_boot
from app.sandbox.preloads import preloaded
from app.sandbox.tiers import Tier
from app.units import MIB
from tollbox.contract.runs import File, OmittedFile

MAX_FILES_OUT = 100
MAX_BYTES_OUT = 16 * MIB
MAX_OMITTED = 100
MAX_PATH_BYTES = 1024
MAX_PATH_DEPTH = 32
COMPILE_SECONDS = 30
WAITING_SECONDS = 150
"""What a call with cases may take beyond its own time: to start them, and to wait for cores."""
_STACK = ("STACK_KIB", "{stack}")
PYTHON_LAYER, NPM_LAYER = LAYERS = ("python", "node_modules")
_SENTENCES = re.compile(r"[A-Z][a-z'\u2019]*[ ,!.:].{0,2000}(?<=[:.!])", re.DOTALL)
_CODE = re.compile("\"\"\"|'''|<<|/\\*|[=;{]")

Status = Literal["ok", "error", "timeout", "memory_limit", "output_limit", "compile_error"]
Stream = Literal["stdout", "stderr"]


class SandboxError(Exception):
    """The sandbox failed, not the program in it."""


class Layer(Struct, frozen=True):
    """Fetched packages: a folder of the host, which a box sees at /packages/NAME."""

    name: str
    folder: Path
    is_writable: bool = False


class Case(Struct, frozen=True):
    stdin: bytes
    args: tuple[str, ...]


class Program(Struct, frozen=True):
    language: Language
    tier: Tier
    code: str
    seconds: float
    stdin: bytes = b""
    files: dict[str, bytes] = {}
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    is_notebook: bool = False
    cases: tuple[Case, ...] = ()
    """With any, it runs once for each, and `seconds` is for them all."""
    case_seconds: float = 0
    compile_seconds: float = COMPILE_SECONDS
    returns_all_files: bool = False
    returned_uploads: frozenset[str] = frozenset()
    """With `returns_all_files`, those of `files` that come back even if they are unchanged."""
    packages: tuple[str, ...] = ()
    """The requirements in its request."""
    layers: tuple[Layer, ...] = ()
    compiler_options: tuple[str, ...] = ()
    has_large_stack: bool = False
    """It may grow to the memory limit, as it always may under cases."""

    @property
    def runner(self) -> Language:
        """The language, as it runs in this program's mode."""
        return (self.is_notebook and self.language.notebook) or self.language

    @property
    def most_seconds(self) -> float:
        compiling = self.compile_seconds if self.language.compile else 0
        return self.seconds + compiling + (WAITING_SECONDS if self.cases else 0)

    @property
    def boot(self) -> Boot:
        boot = self.runner.boot
        if self.cases:
            return self._boot_for_cases()
        # An interpreter reads its arguments and much of its environment as it starts.
        if (self.args or self.env or self.layers) and not boot.is_cold:
            boot = cold_boot(f"{boot.name}+cold", boot.main, returns_all_files=self.is_notebook)
        if self.returns_all_files:
            boot = replace(boot, name=f"{boot.name}+files", returns_all_files=True)
        if self.has_large_stack:
            boot = replace(boot, name=f"{boot.name}+stack", environment=(*boot.environment, _STACK))
        return preloaded(boot, self.code, self.files, self.tier.memory)

    @property
    def starts_warm(self) -> bool:
        """Whether each case runs in an interpreter that has booted before it."""
        boot, has_args = self.language.boot, any(case.args for case in self.cases)
        return not (boot.is_cold or self.env or self.layers) and (boot.is_python or not has_args)

    def _boot_for_cases(self) -> Boot:
        """If they do not start warm, a waiting Python gives way to their command."""
        boot = for_cases((self.language if self.starts_warm else LANGUAGES["python"]).boot)
        return (
            preloaded(boot, self.code, self.files, self.tier.memory) if self.starts_warm else boot
        )


@functools.cache
def for_cases(boot: Boot) -> Boot:
    variables = {"ONLINE_JUDGE": "1", "BOX_NO_LOCKS": "1", "PYTHONUNBUFFERED": ""}
    variables |= {"BOX_CASES": "1"} if boot.is_python else {}
    environment = (*boot.environment, _STACK, *variables.items())
    return replace(boot, name=f"{boot.name}+cases", environment=environment, is_for_cases=True)


class Outcome(Struct, frozen=True):
    status: Status
    exit_code: int
    milliseconds: float
    memory_peak: int | None
    output: str
    stdout: str
    stderr: str
    files: list[File]
    omitted: list[OmittedFile]
    compile_milliseconds: float = 0
    cpu_milliseconds: float | None = None
    compiler_limit: Status | None = None
    """The limit that stopped the compiler, if one did."""
    compiler_characters: int = 0
    """How much of `stderr` came before the program started."""
    packages: list[str] = []
    """The versions that were fetched for it."""


def without_fence(code: str) -> str:
    """The inside of `code` if it is one fenced block of Markdown, perhaps between sentences."""
    block = _amid_sentences(code) if "\n```" in code else code
    inside = _inside_fence(block)
    return code if inside is block else inside


def _amid_sentences(code: str) -> str:
    start, end = code.index("\n```") + 1, code.rindex("\n```") + 4
    is_prose = _SENTENCES.fullmatch(code[:start].strip()) and not _CODE.search(code[:start])
    return code[start:end] if is_prose else code


def _inside_fence(code: str) -> str:
    if not re.match(r"\s*+[`~]", code):
        return code
    first, _, rest = code.strip().partition("\n")
    fence = re.fullmatch(r"(`{3,}+|~{3,}+)[^`~]{0,200}", first)
    if fence and rest.endswith(fence[1]):
        inside = rest.removesuffix(fence[1]).rstrip(" ").removesuffix("\n")
        if f"\n{fence[1]}" not in f"\n{inside}":
            indent = code[: code.index(fence[1])].rpartition("\n")[2]
            return "".join(f"{line.removeprefix(indent)}\n" for line in inside.split("\n"))
    return code


def path_fault(path: str) -> str | None:
    """Why `path` cannot name a file below a working directory, if it cannot."""
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        return "must be relative and must not contain '..'"
    if "\0" in path or "" in parts or "." in parts:
        return "must name a file, without empty or '.' parts or NUL"
    if len(parts) > MAX_PATH_DEPTH:
        return f"must be at most {MAX_PATH_DEPTH} folders deep"
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > 255 for part in parts):
        return f"must be at most {MAX_PATH_BYTES} bytes, and 255 for each part"
    return None
