"""The client of a Tollbox server. docs/client.md is its manual."""

from app.client.answers import SpendCapError, TollboxError, UnfinishedError
from app.client.client import Client
from app.client.results import Case, CaseResult, Entry, File, Key, Refund, Result
from app.receipts import ReceiptError

__all__ = [
    "Case",
    "CaseResult",
    "Client",
    "Entry",
    "File",
    "Key",
    "ReceiptError",
    "Refund",
    "Result",
    "SpendCapError",
    "TollboxError",
    "UnfinishedError",
]
