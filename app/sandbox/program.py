"""What goes into a sandbox, and what comes out."""

from typing import Literal

from msgspec import Struct

from app.sandbox.languages import PANDAS, Boot, Language, imports_pandas
from app.sandbox.tiers import Tier
from app.units import MIB

MAX_FILES_OUT = 100
MAX_BYTES_OUT = 16 * MIB
MAX_OMITTED = 100
MAX_PATH_BYTES = 1024
MAX_PATH_DEPTH = 32

Status = Literal["ok", "error", "timeout", "memory_limit", "output_limit"]
Stream = Literal["stdout", "stderr"]


class SandboxError(Exception):
    """The sandbox failed, not the program in it."""


class Program(Struct, frozen=True):
    language: Language
    tier: Tier
    code: str
    seconds: float
    stdin: bytes = b""
    files: dict[str, bytes] = {}

    @property
    def boot(self) -> Boot:
        # An uploaded module may shadow one that pandas would already have imported.
        if (
            self.language.name == "python"
            and imports_pandas(self.code)
            and not any(path.endswith(".py") for path in self.files)
        ):
            return PANDAS
        return self.language.boot


class File(Struct, frozen=True):
    path: str
    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"


class Omitted(Struct, frozen=True):
    path: str
    reason: str


class Outcome(Struct, frozen=True):
    status: Status
    exit_code: int
    milliseconds: float
    memory_peak: int | None
    output: str
    stdout: str
    stderr: str
    files: list[File]
    omitted: list[Omitted]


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
