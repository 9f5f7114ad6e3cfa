"""The client of a Tollbox server. docs/client.md is its manual."""

from tollbox.client import Client
from tollbox.contract.receipts import ReceiptError
from tollbox.errors import SpendCapError, TollboxError, UnfinishedError
from tollbox.results import (
    Case,
    CaseResult,
    CommandResult,
    Entry,
    File,
    JobState,
    Key,
    Refund,
    Result,
    WorkspaceStatus,
)
from tollbox.workspace import Job, Workspace

__all__ = [
    "Case",
    "CaseResult",
    "Client",
    "CommandResult",
    "Entry",
    "File",
    "Job",
    "JobState",
    "Key",
    "ReceiptError",
    "Refund",
    "Result",
    "SpendCapError",
    "TollboxError",
    "UnfinishedError",
    "Workspace",
    "WorkspaceStatus",
]
