"""The client of a Tollbox server. docs/client.md is its manual."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tollbox.async_client import AsyncClient, AsyncJob, AsyncWorkspace
    from tollbox.client import Client
    from tollbox.contract.commands import CommandResult, JobState
    from tollbox.contract.errors import ReceiptError
    from tollbox.contract.keys import Entry, Key, Refund
    from tollbox.contract.runs import Case, CaseResult, File
    from tollbox.contract.wallets import WalletStatus
    from tollbox.contract.workspaces import WorkspaceStatus
    from tollbox.errors import CallbackError, SpendCapError, TollboxError, UnfinishedError
    from tollbox.results import Result
    from tollbox.workspace import Job, Workspace

__version__ = "0.3.0"
__all__ = [
    "AsyncClient",
    "AsyncJob",
    "AsyncWorkspace",
    "CallbackError",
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
    "WalletStatus",
    "Workspace",
    "WorkspaceStatus",
]
_MODULES = (
    *("errors", "contract.errors", "contract.runs", "contract.keys"),
    *("workspace", "client", "async_client"),
)

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one that this gives.

    def __getattr__(name):
        """Imports a name at its first use: the contract and `tollbox --help` need none of them."""
        if name not in __all__:
            raise AttributeError(f"module 'tollbox' has no attribute {name!r}")
        modules = (import_module(f"tollbox.{each}") for each in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
