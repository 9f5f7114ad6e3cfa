"""/exec."""

from typing import Any

from litestar import post
from litestar.handlers import BaseRouteHandler

from app.http.bodies import LARGE_BODY, Incoming, ignored, read_valid
from app.workspaces import commands
from app.workspaces.routes.context import context_of
from app.workspaces.routes.shell import shell


@post("/exec", status_code=200)
async def execute(request: Incoming) -> dict[str, Any]:
    workspace = context_of(request).workspace
    fields = await read_valid(request, "exec-request", LARGE_BODY, workspace.languages)
    return await commands.execute(workspace, fields) | ignored(request)


ROUTES: list[BaseRouteHandler] = [execute, shell]
