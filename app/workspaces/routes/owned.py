"""/api/agents/me/workspaces: the workspaces that a key's credit bought."""

from litestar import Router, get, post
from litestar.params import FromPath

from app.agents.callers import caller
from app.agents.registry import Agents
from app.web.bodies import Incoming
from app.web.injection import Given, provide
from app.web.operations import Operation
from app.workspaces.host import Workspaces
from app.workspaces.routes.buying import TOPIC
from app.workspaces.workspace_registry import no_such_workspace
from tollbox.contract.workspaces import WorkspaceList, WorkspaceStatus

_LIST = Operation(
    TOPIC,
    "listWorkspaces",
    "List the workspaces that your key's credit bought",
    WorkspaceList,
    key="required",
    description="The newest is first. Their URLs are not stored, and so are not listed.",
)
_RENEW = Operation(
    TOPIC,
    "renewWorkspaceUrl",
    "Get a new URL for one of those, in place of a lost or leaked one",
    WorkspaceStatus,
    key="required",
    description="It takes no body. The old URL and the previews stop working, and so does "
    "everything that runs in the workspace.",
)


@get("/", operation=_LIST)
async def list_owned(
    request: Incoming, agents: Given[Agents], workspaces: Given[Workspaces]
) -> WorkspaceList:
    owned = await workspaces.registry.owned_by((await caller(agents, request)).id)
    return WorkspaceList([record.describe() for record in owned])


@post("/{workspace_id:str}/url", status_code=200, operation=_RENEW)
async def renew_url(
    request: Incoming,
    workspace_id: FromPath[str],
    agents: Given[Agents],
    workspaces: Given[Workspaces],
) -> WorkspaceStatus:
    for record in await workspaces.registry.owned_by((await caller(agents, request)).id):
        if record.id == workspace_id:
            status = await workspaces.new_url(record)
            await caller(agents, request)  # A key that was ended meanwhile gets no URL.
            return status
    raise no_such_workspace()


def router(agents: Agents, workspaces: Workspaces) -> Router:
    return Router(
        "/api/agents/me/workspaces",
        route_handlers=[list_owned, renew_url],
        dependencies=provide(agents=agents, workspaces=workspaces),
    )
