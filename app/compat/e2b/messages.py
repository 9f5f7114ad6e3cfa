"""What E2B's clients send. They send further fields, which ask for nothing."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

USUAL_SECONDS = 300
Seconds = Annotated[int, Meta(ge=0, le=86_400)]
_Side = Annotated[int, Meta(ge=0, le=65_535)]


class _Sent(Struct, rename="camel", omit_defaults=True):
    pass


class AutoResume(_Sent):
    enabled: bool = False


class NewSandbox(_Sent):
    template: str = field(default="base", name="templateID")
    timeout: Seconds = USUAL_SECONDS
    metadata: dict[str, str] = {}
    env_vars: dict[str, str] = {}
    cpu_count: int = 0
    memory_mb: int = field(default=0, name="memoryMB")
    auto_pause: bool = False
    auto_pause_memory: bool = False
    auto_resume: AutoResume = field(default_factory=AutoResume)
    has_internet: bool = field(default=True, name="allow_internet_access")
    network: dict[str, Any] = {}
    paused_retention_seconds: int | None = None
    mcp: dict[str, Any] | None = None
    iam: dict[str, Any] = {}
    volume_mounts: list[Any] = []


class Change(_Sent):
    """For every other call about a sandbox's life."""

    timeout: Seconds | None = None
    duration: Seconds = 60
    memory: bool = False
    memory_mb: int = field(default=0, name="memoryMB")
    cpu_count: int = 0
    count: Annotated[int, Meta(ge=1, le=100)] = 1
    name: Annotated[str, Meta(pattern=r"\A[\w.:-]{0,100}\Z")] = ""


class Config(_Sent):
    cmd: str = ""
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str | None = None


class Size(_Sent):
    rows: _Side = 24
    cols: _Side = 80


class Pty(_Sent):
    size: Size = field(default_factory=Size)


class Start(_Sent):
    process: Config
    pty: Pty | None = None
    tag: str | None = None
    stdin: bool = True


class Selector(_Sent):
    pid: int | None = None
    tag: str | None = None


class Input(_Sent):
    stdin: bytes = b""
    pty: bytes = b""


class ToProcess(_Sent):
    process: Selector = field(default_factory=Selector)
    input: Input = field(default_factory=Input)
    pty: Pty | None = None
    signal: str | int = 0


class Streamed(_Sent):
    """A message of StreamInput."""

    start: ToProcess | None = None
    data: ToProcess | None = None


class AboutFile(_Sent):
    path: str = ""
    source: str = ""
    destination: str = ""
    depth: Annotated[int, Meta(ge=0)] = 1
    recursive: bool = False
    include_entry: bool = False
    watcher_id: str = ""


class Cell(Struct):
    code: str = ""
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] = {}
    cwd: str | None = None
