"""The client of a Tollbox server. docs/client.md is its manual."""

from app.client.client import Client
from app.client.errors import SpendCapError, TollboxError, UnfinishedError
from app.client.results import (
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
from app.client.workspace import Job, Workspace
from app.receipts import ReceiptError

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
