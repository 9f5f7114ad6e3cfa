"""/bridges and /previews: a workspace's list of bridges, and changes to it."""

from litestar import Router, delete, get, post, put, route
from litestar.params import FromPath
from msgspec.structs import replace

from app.web.bodies import Incoming, ignored, parsed, read_message, read_object
from app.workspaces.bridges import plain_path
from app.workspaces.routes.context import Context, WorkspaceContext
from tollbox.contract.workspaces import BridgeList, BridgeRequest, BridgesRequest, ListedBridge


async def _listing(context: WorkspaceContext) -> BridgeList:
    found = [
        ListedBridge(each.path, each.target, context.hosting.previews.url(each), each.keeps_prefix)
        for each in await context.hosting.bridges.of(context.record.id)
    ]
    return BridgeList(success=True, bridges=found, mappings=found)


@get("/bridges")
async def show(context: Context) -> BridgeList:
    return await _listing(context)


@post("/bridges", status_code=200)
async def add(request: Incoming, context: Context) -> BridgeList:
    wanted = await read_message(request, BridgeRequest)
    await context.hosting.bridges.put(context.record.id, [wanted], only=False)
    return replace(await _listing(context), ignored_fields=ignored(request))


@put("/bridges")
async def replace_all(request: Incoming, context: Context) -> BridgeList:
    fields = await read_object(request) or {}
    asked = parsed(request, BridgesRequest, {"bridges": fields.pop("mappings", None)} | fields)
    await context.hosting.bridges.put(context.record.id, asked.bridges, only=True)
    return replace(await _listing(context), ignored_fields=ignored(request))


@delete("/bridges/{path:path}", status_code=200)
async def remove(path: FromPath[str], context: Context) -> BridgeList:
    await context.hosting.bridges.remove(context.record.id, plain_path(path))
    return replace(await _listing(context), removed=plain_path(path))


@route("/previews/{path:path}", http_method=["POST", "DELETE"], status_code=200)
async def share(request: Incoming, path: FromPath[str], context: Context) -> BridgeList:
    shared = request.method == "POST"
    await context.hosting.bridges.share(context.record.id, plain_path(path), shared=shared)
    return await _listing(context)


ROUTER = Router("/", route_handlers=[show, add, replace_all, remove, share])
