"""Which workspace a request is for."""

from typing import Any, cast

from litestar.connection import ASGIConnection
from msgspec import Struct

from app.workspaces.registry import Record
from app.workspaces.workspace import Workspace

# A page from a workspace gets an origin of its own, so it is a stranger to our routes.
SANDBOXED = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"


# For whatever is opened under the secret URL: its scripts could send that URL away.
INERT = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'"


class WorkspaceContext(Struct, frozen=True):
    record: Record
    workspace: Workspace
    base: str
    """The path that its routes are under: "" or "/w/SECRET"."""
    url: str


def context_of(connection: ASGIConnection[Any, Any, Any, Any]) -> WorkspaceContext:
    return cast(WorkspaceContext, cast(dict[str, Any], connection.scope)["workspace"])
