"""What comes of a run or a command. Times are milliseconds, and money is dollars."""

from typing import Any

from tollbox.contract.runs import ExecuteResult


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


class Result(ExecuteResult, kw_only=True):
    """A program that fails is still a result: see `success` and `status`."""

    compile_time: float = 0
    cpu_time: float | None = None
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
