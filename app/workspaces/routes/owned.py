"""/api/agents/me/workspaces: the workspaces that a key's credit, or a wallet, bought."""

from litestar import Router, get, post
from litestar.params import FromPath
from msgspec import Struct

from app.agents.callers import caller
from app.agents.registry import Agents
from app.agents.wallet_routes import signing_wallet
from app.web.bodies import Incoming
from app.web.injection import Given, provide
from app.web.operations import Operation
from app.workspaces.host import Workspaces
from app.workspaces.routes.buying import TOPIC
from app.workspaces.workspace_registry import Record, no_such_workspace
from tollbox.contract.workspaces import WorkspaceList, WorkspaceStatus

_LIST = Operation(
    TOPIC,
    "listWorkspaces",
    "List the workspaces that your key's credit bought",
    WorkspaceList,
    key="required",
    description="The newest is first. Their URLs are not stored, and so are not listed. "
    "A wallet lists its own by signing the request, in place of sending a key.",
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


class Owners(Struct, frozen=True):
    agents: Agents
    workspaces: Workspaces
    url: str

    async def owner(self, request: Incoming) -> str:
        return signing_wallet(request, self.url) or (await caller(self.agents, request)).id

    async def owned(self, request: Incoming) -> list[Record]:
        return await self.workspaces.registry.owned_by(await self.owner(request))


@get("/", operation=_LIST)
async def list_owned(request: Incoming, owners: Given[Owners]) -> WorkspaceList:
    return WorkspaceList([record.describe() for record in await owners.owned(request)])


@post("/{workspace_id:str}/url", status_code=200, operation=_RENEW)
async def renew_url(
    request: Incoming, workspace_id: FromPath[str], owners: Given[Owners]
) -> WorkspaceStatus:
    for record in await owners.owned(request):
        if record.id == workspace_id:
            status = await owners.workspaces.new_url(record)
            await owners.owner(request)  # A key that was ended meanwhile gets no URL.
            return status
    raise no_such_workspace()


def router(agents: Agents, workspaces: Workspaces, url: str) -> Router:
    return Router(
        "/api/agents/me/workspaces",
        route_handlers=[list_owned, renew_url],
        dependencies=provide(owners=Owners(agents, workspaces, url)),
    )
