"""What goes into a run and what comes of it, as types. Times are milliseconds, money is dollars."""

import base64
from typing import Any

from msgspec import Struct

from tollbox.contract import receipts


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class _Fields(Struct, rename="camel", omit_defaults=True):
    pass


class Case(_Fields):
    """A test case. With no `expected_output`, it passes if the program exits with 0."""

    stdin: str | None = None
    expected_output: str | None = None
    args: list[str] | None = None


class CaseResult(_Fields):
    status: str
    passed: bool
    stdout: str
    stderr: str
    exit_code: int | None
    execution_time: float
    cpu_time: float | None


class File(_Fields):
    path: str
    content: str
    encoding: str = "utf-8"

    @property
    def data(self) -> bytes:
        is_base64 = self.encoding == "base64"
        return base64.b64decode(self.content) if is_base64 else self.content.encode()


class OmittedFile(_Fields):
    path: str
    reason: str


class Result(_Fields):
    """A program that fails is still a result: see `success` and `status`."""

    success: bool
    status: str
    exit_code: int
    output: str
    stdout: str
    stderr: str
    execution_id: str
    execution_time: float
    request: dict[str, Any]
    """The request, as it was sent."""
    raw: dict[str, Any]
    """The answer as it came, with any fields that have no attribute here."""
    compile_time: float = 0
    cpu_time: float | None = None
    files: list[File] = []
    omitted_files: list[OmittedFile] = []
    hint: str | None = None
    passed: int | None = None
    cases: list[CaseResult] = []
    charged: float | None = None
    balance: float | None = None
    receipt: dict[str, Any] | None = None
    repeated: bool = False
    """Whether an earlier call ran it. `ran_at` then says when, in ISO 8601."""
    ran_at: str | None = None

    def verify(self, signer: str) -> None:
        """Checks the receipt offline. Raises ReceiptError unless `signer` signed it for this."""
        receipts.verify(self.raw, self.request, signer)

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, output={self.output[:200]!r})"


class Key(_Fields):
    agent_id: str
    name: str
    balance: float
    metered: bool = False
    daily_limit: float | None = None
    api_key: str | None = None
    """Given only when the key is bought."""

    def __repr__(self) -> str:
        return f"Key(agent_id={self.agent_id!r}, balance={self.balance})"


class Entry(_Fields):
    """A line of a key's statement. `amount` is below 0 for what left the balance."""

    id: str
    at: str
    kind: str
    amount: float
    product: str | None
    execution_id: str | None
    language: str | None
    tier: str | None
    run_time: float | None
    metered: bool | None
    wallet: str | None
    transaction: str | None


class Refund(_Fields):
    wallet: str
    amount: float


class WorkspaceStatus(_Fields):
    workspace_id: str
    tier: str
    seconds_left: float
    removed_at: str
    state: str | None = None
    """`running` or `stopped`. Only `Workspace.status` gives it."""
    stop_reason: str | None = None


class Raised(_Fields):
    name: str
    message: str
    traceback: str


class CommandResult(_Fields):
    """The fields from `exception` on are a session's."""

    status: str
    exit_code: int
    stdout: str
    stderr: str
    hint: str | None = None
    exception: Raised | None = None
    files: list[File] = []
    omitted_files: list[OmittedFile] = []
    state_lost: bool = False
    notice: str | None = None


class JobState(_Fields):
    status: str
    exit_code: int | None
    output: str = ""
    missed: int = 0
    """Bytes that were no longer kept when they were asked for."""
    hint: str | None = None
    stop_reason: str | None = None
