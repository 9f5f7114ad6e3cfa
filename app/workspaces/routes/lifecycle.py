"""A workspace's state, its restart and its removal. Nothing here wakes one."""

from typing import Any

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler

from app.web.bodies import Incoming
from app.workspaces.host import Workspaces
from app.workspaces.routes.context import context_of
from tollbox.contract.errors import InvalidError


@get("/health")
async def health(request: Incoming) -> dict[str, str]:
    is_running = context_of(request).workspace.is_running
    return {"status": "healthy", "state": "running" if is_running else "stopped"}


@post("/restart", status_code=200)
async def restart(request: Incoming) -> dict[str, bool]:
    await context_of(request).workspace.stop()
    return {"success": True}


ROUTES: list[BaseRouteHandler] = [health, restart]


def owner_routes(workspaces: Workspaces) -> list[BaseRouteHandler]:
    """Under a bought workspace's own URL."""

    @get("/status")
    async def status(request: Incoming) -> dict[str, Any]:
        return workspaces.describe(context_of(request).record)

    @delete("/", status_code=200)
    async def remove(request: Incoming) -> dict[str, bool]:
        # A client turns DELETE /fs/.. into DELETE /, and a file's path can hold any query too.
        if request.headers.get("x-confirm", "").lower() != "remove":
            message = "To remove the whole workspace, send the header X-Confirm: remove."
            raise InvalidError("invalid_request", message)
        await workspaces.remove(context_of(request).record)
        return {"success": True, "deleted": True}

    return [status, remove]
