"""A workspace's /exec: a command or a cell, run at once or as a job, and what came of it."""

from typing import Annotated

from msgspec import UNSET, UnsetType

from tollbox.contract.message import CHOICES, NO_NUL, IgnoredFields, Message, Time, about, published
from tollbox.contract.runs import STATUSES, Env, File, OmittedFile


@published(
    "exec-request", {"command": "ls -la", "language": "bash", "cwd": "/sandbox", "timeoutSecs": 5}
)
class CommandRequest(Message):
    """A command or a program to run in a workspace."""

    command: Annotated[str, about("Up to 1 MiB.", minLength=1)]
    language: Annotated[
        str | None,
        about(
            "bash unless given. Any letter case; usual short names such as js, py and sh also "
            "work.",
            enum=CHOICES,
        ),
    ] = None
    cwd: Annotated[
        str | None, about("Within /sandbox, which is the default.", maxLength=1024, pattern=NO_NUL)
    ] = None
    timeout_secs: Annotated[
        float | None,
        about(
            "300 unless given. A job has no limit unless given.", exclusiveMinimum=0, maximum=3600
        ),
    ] = None
    stdin: Annotated[
        str | None, about("The whole of standard input, up to 1 MiB. Not for a session.")
    ] = None
    env: Env = {}
    session: Annotated[
        str | None,
        about(
            "Up to 64 letters, digits, _, . and -, starting with a letter or digit. Code with the "
            "same session shares its variables. Its language is python unless given, or "
            "javascript, typescript, bash or r.",
            pattern="^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$",
        ),
    ] = None
    background: Annotated[bool, about("Answer at once with a jobId, and let it run.")] = False


class Raised(Message):
    """The exception that ended a cell."""

    name: str
    message: str
    traceback: str


class CommandResult(Message, kw_only=True):
    """What a command did. The fields from `session` to `notice` are a cell's."""

    stdout: str
    stderr: str
    exit_code: int
    language: str
    status: Annotated[str, about(enum=STATUSES)]
    hint: str | None = None
    session: str | None = None
    exception: Raised | None = None
    files: Annotated[list[File], about("What it wrote under out/.")] = []
    omitted_files: list[OmittedFile] = []
    state_lost: Annotated[bool, about("Whether the session has lost its variables.")] = False
    notice: Annotated[str | None, about("With stateLost: why.")] = None
    ignored_fields: IgnoredFields = []


class CellResult(CommandResult, kw_only=True):
    """What a cell did. Its JSON has these fields even when they are empty."""

    exception: Raised | None
    files: list[File]
    omitted_files: list[OmittedFile]
    state_lost: bool


class WrittenFile(Message):
    """It is only named, since it is still in the workspace."""

    path: str


class JobState(Message, kw_only=True):
    """A command or a cell in the background. The fields from `language` to `notice` are those of
    its result, once it has one."""

    job_id: str
    command: Annotated[str, about("Its first 200 characters.")]
    started_at: Time
    status: Annotated[str, about(enum=["running", *STATUSES, "killed", "stopped"])]
    exit_code: int | None
    language: str | None = None
    hint: str | None = None
    session: str | None = None
    exception: Raised | UnsetType | None = UNSET
    files: list[WrittenFile] | None = None
    omitted_files: list[OmittedFile] | None = None
    state_lost: bool | None = None
    notice: str | None = None
    stop_reason: Annotated[str | None, about("Why its workspace stopped under it.")] = None
    output_size: Annotated[int, about("The bytes that it has printed.")]
    output: Annotated[str, about("When it is read: both streams, from the offset on.")] = ""
    missed: Annotated[int, about("Bytes that were no longer kept when they were asked for.")] = 0
    ignored_fields: IgnoredFields = []


class JobOutput(JobState, kw_only=True):
    """A job as it is read. Its JSON has `output` even when that is empty."""

    output: str
    next_offset: int


class SessionState(Message):
    name: str
    language: str
    state: Annotated[str, about(enum=["busy", "idle", "ended"])]
    cells: Annotated[int, about("How many its present interpreter has run.")]
