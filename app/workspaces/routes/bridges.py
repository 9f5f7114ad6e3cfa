"""/bridges and /previews."""

from typing import Any

from litestar import delete, get, post, put, route
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath

from app.web.bodies import Incoming, checked, ignored, read_object, read_valid
from app.workspaces.bridges import Bridges, plain_path
from app.workspaces.previews import Previews
from app.workspaces.routes.context import context_of


def routes(bridges: Bridges, previews: Previews) -> list[BaseRouteHandler]:
    async def listing(request: Incoming, **more: object) -> dict[str, Any]:
        found = [
            {
                "path": each.path,
                "target": each.target,
                "previewUrl": previews.url(each),
                "keepPrefix": each.keeps_prefix,
            }
            for each in await bridges.of(context_of(request).record.id)
        ]
        # Clients know the list by either name.
        return {"success": True, **more, "bridges": found, "mappings": found} | (
            {"ignoredFields": ignored(request)} if ignored(request) else {}
        )

    @get("/bridges")
    async def show(request: Incoming) -> dict[str, Any]:
        return await listing(request)

    @post("/bridges", status_code=200)
    async def add(request: Incoming) -> dict[str, Any]:
        wanted = [await read_valid(request, "bridge-request")]
        await bridges.put(context_of(request).record.id, wanted, only=False)
        return await listing(request)

    @put("/bridges")
    async def replace(request: Incoming) -> dict[str, Any]:
        fields = await read_object(request) or {}
        fields = checked(
            request, "bridges-request", {"bridges": fields.pop("mappings", None)} | fields
        )
        await bridges.put(context_of(request).record.id, fields["bridges"], only=True)
        return await listing(request)

    @delete("/bridges/{path:path}", status_code=200)
    async def remove(request: Incoming, path: FromPath[str]) -> dict[str, Any]:
        await bridges.remove(context_of(request).record.id, plain_path(path))
        return await listing(request, removed=plain_path(path))

    @route("/previews/{path:path}", http_method=["POST", "DELETE"], status_code=200)
    async def share(request: Incoming, path: FromPath[str]) -> dict[str, Any]:
        shared = request.method == "POST"
        await bridges.share(context_of(request).record.id, plain_path(path), shared=shared)
        return await listing(request)

    return [show, add, replace, remove, share]
