"""/snapshots."""

from typing import Any

from litestar import Router, delete, get, post
from litestar.params import FromPath

from app.web.bodies import Incoming
from app.workspaces import snapshots
from app.workspaces.routes.exec import as_tool


@post("/")
async def create(request: Incoming) -> dict[str, Any]:
    return await as_tool(request, snapshots.create_snapshot)


@get("/")
async def list_all(request: Incoming) -> dict[str, Any]:
    return await as_tool(request, snapshots.list_snapshots)


@post("/{name:str}/restore", status_code=200)
async def restore(request: Incoming, name: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, snapshots.restore_snapshot, snapshotId=name)


@delete("/{name:str}", status_code=200)
async def remove(request: Incoming, name: FromPath[str]) -> dict[str, Any]:
    return await as_tool(request, snapshots.delete_snapshot, snapshotId=name)


ROUTER = Router("/snapshots", route_handlers=[create, list_all, restore, remove])
