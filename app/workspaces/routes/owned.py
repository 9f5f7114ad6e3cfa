"""/api/agents/me/workspaces: the workspaces that a key's credit bought."""

from typing import Any

from litestar import get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath

from app.agents.callers import caller
from app.agents.registry import Agents
from app.web.bodies import Incoming
from app.web.operations import Operation
from app.workspaces.deliveries import Deliveries
from app.workspaces.host import Workspaces
from app.workspaces.registry import no_such_workspace
from app.workspaces.routes.buying import TOPIC

_LIST = Operation(
    TOPIC,
    "listWorkspaces",
    "List the workspaces that your key's credit bought",
    "workspace-list",
    key="required",
    description="The newest is first. Their URLs are not stored, and so are not listed.",
)
_RENEW = Operation(
    TOPIC,
    "renewWorkspaceUrl",
    "Get a new URL for one of those, in place of a lost or leaked one",
    "workspace",
    key="required",
    description="It takes no body. The old URL and the previews stop working, and so does "
    "everything that runs in the workspace.",
)


def routes(
    agents: Agents, workspaces: Workspaces, deliveries: Deliveries, url: str
) -> list[BaseRouteHandler]:
    @get("/api/agents/me/workspaces", operation=_LIST)
    async def list_owned(request: Incoming) -> dict[str, Any]:
        registry = workspaces.registry
        owned = await registry.owned_by((await caller(agents, request)).id)
        return {"workspaces": [registry.describe(record) for record in owned]}

    @post("/api/agents/me/workspaces/{workspace_id:str}/url", status_code=200, operation=_RENEW)
    async def renew_url(request: Incoming, workspace_id: FromPath[str]) -> dict[str, Any]:
        registry = workspaces.registry
        for record in await registry.owned_by((await caller(agents, request)).id):
            if record.id == workspace_id:
                await deliveries.note(record)
                token = await workspaces.new_token(record)
                await caller(agents, request)  # A key that was ended meanwhile gets no URL.
                return {"url": f"{url}/w/{token}"} | registry.describe(record)
        raise no_such_workspace()

    return [list_owned, renew_url]
