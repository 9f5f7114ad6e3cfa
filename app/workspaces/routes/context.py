"""Which workspace a request is for, and how a handler asks for it."""

from typing import Any, cast

from litestar.connection import ASGIConnection
from litestar.di import NamedDependency, Provide
from litestar.params import SkipValidation
from litestar.types import Scope
from msgspec import Struct

from app.settings import Settings
from app.store.replicas import Replica
from app.workspaces.bridges import Bridge, Bridges
from app.workspaces.host import Workspaces
from app.workspaces.previews import Previews
from app.workspaces.workspace import Workspace
from app.workspaces.workspace_registry import Record

# A page from a workspace gets an origin of its own, so it is a stranger to our routes.
SANDBOXED = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"
# For whatever is opened under the secret URL: its scripts could send that URL away.
INERT = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'"


class Hosting(Struct, frozen=True):
    """What the routes of all this replica's workspaces share."""

    settings: Settings
    replica: Replica
    workspaces: Workspaces
    bridges: Bridges
    previews: Previews


class WorkspaceContext(Struct, frozen=True):
    hosting: Hosting
    record: Record
    workspace: Workspace
    base: str
    """The path that its routes are under: "", "/w/SECRET" or "/p/PREVIEW"."""
    previewed: Bridge | None = None
    """The one bridge that a request to a preview may use."""

    @property
    def url(self) -> str:
        return self.hosting.settings.url + self.base


def context_of(connection: ASGIConnection[Any, Any, Any, Any]) -> WorkspaceContext:
    """For guards and error handlers, into which Litestar injects nothing."""
    return cast(WorkspaceContext, cast(dict[str, Any], connection.scope)["workspace"])


async def _context(scope: Scope) -> WorkspaceContext:
    return context_of(ASGIConnection(scope))


async def _workspace(scope: Scope) -> Workspace:
    return context_of(ASGIConnection(scope)).workspace


DEPENDENCIES = {"context": Provide(_context), "workspace": Provide(_workspace)}
Context = NamedDependency[SkipValidation[WorkspaceContext]]
ThisWorkspace = NamedDependency[Workspace]
