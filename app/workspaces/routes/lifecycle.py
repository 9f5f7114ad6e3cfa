"""A workspace's state, its installs, its restart and its removal. Nothing here wakes one."""

from litestar import Router, delete, get, post, put

from app.web.bodies import Incoming, read_message
from app.workspaces.routes.access import NEW_URL
from app.workspaces.routes.context import Context, ThisWorkspace
from tollbox.contract.errors import InvalidError
from tollbox.contract.workspaces import (
    InstallsRequest,
    WorkspaceChange,
    WorkspaceHealth,
    WorkspaceStatus,
)


@get("/health")
async def health(workspace: ThisWorkspace) -> WorkspaceHealth:
    return WorkspaceHealth("healthy", "running" if workspace.is_running else "stopped")


@post("/restart", status_code=200)
async def restart(workspace: ThisWorkspace) -> WorkspaceChange:
    await workspace.stop()
    return WorkspaceChange(success=True)


@put("/installs")
async def allow_installs(request: Incoming, context: Context) -> WorkspaceChange:
    if allowed := (await read_message(request, InstallsRequest)).installs:
        context.hosting.workspaces.check_has_installs()
    await context.workspace.allow_installs(allowed)
    return WorkspaceChange(success=True)


@get("/status")
async def status(context: Context) -> WorkspaceStatus:
    return context.hosting.workspaces.describe(context.record)


@post(NEW_URL, status_code=200)
async def new_url(context: Context) -> WorkspaceStatus:
    return await context.hosting.workspaces.new_url(context.record, by_holder=True)


@delete("/", status_code=200)
async def remove(request: Incoming, context: Context) -> WorkspaceChange:
    # A client turns DELETE /fs/.. into DELETE /, and a file's path can hold any query too.
    if request.headers.get("x-confirm", "").lower() != "remove":
        message = "To remove the whole workspace, send the header X-Confirm: remove."
        raise InvalidError("invalid_request", message)
    await context.hosting.workspaces.remove(context.record)
    return WorkspaceChange(success=True, deleted=True)


ROUTER = Router("/", route_handlers=[health, restart, allow_installs])
FOR_BOUGHT = Router("/", route_handlers=[status, new_url, remove])
