"""Buying a workspace, and looking after it. Nothing here wakes one."""

from typing import Any

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.api import contract
from app.api.bodies import Incoming, read_object
from app.api.offers import Offers
from app.api.till import Till
from app.api.workspace.place import place_of
from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.workspaces.estate import Estate
from app.workspaces.orders import MoreTime, NewWorkspace


@get("/health")
async def health(request: Incoming) -> dict[str, str]:
    is_running = place_of(request).workspace.is_running
    return {"status": "healthy", "state": "running" if is_running else "stopped"}


@post("/restart", status_code=200)
async def restart(request: Incoming) -> dict[str, bool]:
    await place_of(request).workspace.stop()
    return {"success": True}


ROUTES: list[BaseRouteHandler] = [health, restart]


def owner_routes(estate: Estate) -> list[BaseRouteHandler]:
    """Under a bought workspace's own URL."""

    @get("/status")
    async def status(request: Incoming) -> dict[str, Any]:
        return estate.describe(place_of(request).record)

    @delete("/", status_code=200)
    async def remove(request: Incoming) -> dict[str, bool]:
        await estate.remove(place_of(request).record)
        return {"success": True, "deleted": True}

    return [status, remove]


def shop_routes(
    till: Till, estate: Estate, offers: Offers, settings: Settings
) -> list[BaseRouteHandler]:
    listed, seconds = next(iter(offers.workspace.values())), settings.workspace_minutes * 60

    @get("/api/workspaces")
    async def quote(request: Incoming) -> ASGIApp:
        return till.quote(request, listed)

    @post("/api/workspaces")
    async def buy(request: Incoming) -> ASGIApp:
        fields = await read_object(request)
        if fields is None and till.is_unpaid(request):
            return till.quote(request, listed)
        tier = TIERS[contract.check("workspace-request", fields or {})["tier"]]
        offer = offers.workspace[tier.name]
        order = NewWorkspace(estate, tier, offer.price, seconds, settings.url)
        return await till.charge(request, offer, lambda: order)

    # By id, not under the secret URL, because a 402 names its route to the facilitator.
    @post("/api/workspaces/{workspace_id:str}/extend")
    async def extend(request: Incoming, workspace_id: FromPath[str]) -> ASGIApp:
        await read_object(request)
        record = await estate.registry.get(workspace_id)
        offer = offers.workspace[record.tier]
        offer = replace(offer, url=f"{offer.url}/{record.id}/extend", extensions={})
        order = MoreTime(estate.registry, record.id, offer.price, seconds)
        return await till.charge(request, offer, lambda: order)

    return [quote, buy, extend]
