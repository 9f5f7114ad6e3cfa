"""Workspaces: buying one, its state, its files and its bridges."""

from typing import Annotated, Any, Literal

from msgspec import field

from tollbox.contract.message import (
    Balance,
    IgnoredFields,
    Message,
    Time,
    about,
    published,
)
from tollbox.contract.runs import OptionalTier

MAX_BRIDGES, MAX_DISK_MIB = 32, 8192
Installs = Annotated[bool, about("Whether pip, uv and npm can download from PyPI and npm in it.")]
_EXAMPLE = {
    "workspaceId": "ws_0123456789abcdef0123456789abcdef",
    "tier": "standard",
    "secondsLeft": 1800,
    "removedAt": "2027-01-01T00:00:00.000Z",
}


@published("workspace-request", {"tier": "standard"})
class WorkspaceRequest(Message):
    """Buys a persistent sandbox, and running time for it."""

    tier: OptionalTier = None
    installs: Installs = False
    disk_mib: Annotated[
        int | None,
        about(
            "A larger disk than the tier's, priced by its size.", minimum=1, maximum=MAX_DISK_MIB
        ),
    ] = field(default=None, name="diskMiB")
    snapshot: Annotated[
        str | None,
        about(
            "A snapshotId, for a fork: it starts with those files, and with that workspace's tier "
            "and disk size unless they are given.",
            pattern="^snap_[0-9a-f]{32}$",
        ),
    ] = field(default=None, name="from")


@published("installs-request", {"installs": True})
class InstallsRequest(Message):
    """Turns a workspace's installs on or off."""

    installs: Installs


@published("workspace", _EXAMPLE | {"url": "https://tollbox.example/w/SECRET"})
class WorkspaceStatus(Message, kw_only=True):
    """A workspace's state."""

    url: Annotated[
        str | None, about("Whoever has it controls the workspace. Shown only when it is made.")
    ] = None
    workspace_id: str
    tier: str
    seconds_left: Annotated[float, about("Running time.", minimum=0)]
    removed_at: Annotated[
        str, about("When its files go, unless it is used or extended.", format="date-time")
    ]
    installs: Installs = False
    disk_mib: int | None = field(default=None, name="diskMiB")
    state: Annotated[
        str | None, about("Only the workspace's own /status gives it.", enum=["running", "stopped"])
    ] = None
    stop_reason: Annotated[
        str | None,
        about(
            "Why it is stopped, such as idle or time_spent. Absent if it runs, or has never run."
        ),
    ] = None
    stop_message: Annotated[str | None, about("The same, as a sentence.")] = None
    balance: Balance = None
    ignored_fields: IgnoredFields = []


@published("workspace-list", {"workspaces": [_EXAMPLE]})
class WorkspaceList(Message):
    """The workspaces that a key's credit, or a wallet, bought."""

    workspaces: list[WorkspaceStatus]


@published("workspace-tools")
class WorkspaceTools(Message):
    """What each workspace's /mcp offers, in the form of MCP's tools/list."""

    tools: list[dict[str, Any]]


class Snapshot(Message):
    """A workspace's files at one moment."""

    snapshot_id: Annotated[str, about("A secret: whoever has it can buy a fork with those files.")]
    name: str
    created_at: Time
    size: Annotated[int, about("The bytes that it takes, compressed.")]


class WorkspaceHealth(Message):
    status: Literal["healthy"]
    state: Literal["running", "stopped"]


class WorkspaceChange(Message):
    """The answer to a restart or a removal."""

    success: bool
    deleted: bool = False


class FileChange(Message):
    """The answer to a write, a new folder or a removal."""

    success: bool
    path: str
    size: int | None = None
    type: Literal["directory"] | None = None
    deleted: bool = False


class WantedBridge(Message):
    path: Annotated[
        str, about("Where the bridge answers, such as /app.", minLength=1, maxLength=200)
    ]
    target: Annotated[
        str,
        about(
            "A server inside the workspace, such as http://127.0.0.1:8000/.",
            minLength=1,
            maxLength=500,
        ),
    ]
    keep_prefix: Annotated[
        bool,
        about(
            "Sends the server the whole path of the preview URL, for one that has it as its base."
        ),
    ] = False


@published("bridge-request", {"path": "/app", "target": "http://127.0.0.1:8000"})
class BridgeRequest(WantedBridge):
    """Forwards a path to a server inside a workspace."""


@published("bridges-request", {"bridges": []})
class BridgesRequest(Message):
    """Replaces all of a workspace's bridges."""

    bridges: Annotated[list[WantedBridge], about(maxItems=MAX_BRIDGES)]


class ListedBridge(Message):
    path: str
    target: str
    preview_url: str | None
    keep_prefix: bool


class BridgeList(Message, kw_only=True):
    success: bool
    removed: str | None = None
    bridges: list[ListedBridge]
    mappings: Annotated[list[ListedBridge], about("The same: clients know it by either name.")]
    ignored_fields: IgnoredFields = []
