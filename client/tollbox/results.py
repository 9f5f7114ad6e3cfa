"""What comes of a run or a command. Times are milliseconds, and money is dollars."""

from typing import Any

from msgspec import Struct

from tollbox.contract.runs import ExecuteResult, File, OmittedFile


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Result(ExecuteResult, kw_only=True):
    """A program that fails is still a result: see `success` and `status`."""

    request: dict[str, Any]
    """The request, as it was sent."""
    raw: dict[str, Any]
    """The answer as it came, with any fields that have no attribute here."""
    receipt: dict[str, Any] | None = None  # type: ignore[assignment]
    """As JSON, under the names that were signed."""

    def verify(self, signer: str) -> None:
        """Checks the receipt offline. Raises ReceiptError unless `signer` signed it for this."""
        from tollbox.contract import receipts  # noqa: PLC0415 - It is slow to import.

        receipts.verify(self.raw, self.request, signer)

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, output={self.output[:200]!r})"


class _Fields(Struct, rename="camel", omit_defaults=True):
    pass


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
