"""/api/workspaces: buying a workspace, and more time for one."""

import functools
import urllib.parse

from litestar import get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.sandbox.tiers import TIERS
from app.settings import Settings
from app.store.replicas import Replica
from app.web.bazaar import bazaar
from app.web.bodies import Incoming, checked, read_no_fields, read_object
from app.web.operations import Operation, quoting
from app.web.paywall import Paywall, is_unpaid
from app.web.tiers import check_offered, narrowed
from app.workspaces.host import Workspaces
from app.workspaces.orders import MoreTime, MoreTimeForRemoved, NewWorkspace
from app.workspaces.routes.access import pass_on
from tollbox.contract.errors import MissingError
from tollbox.contract.x402.offer import Offer

TOPIC = "Workspaces"
_LONGEST_ID = 64


def _offers(settings: Settings, tiers: list[str]) -> dict[str, Offer]:
    about = narrowed(bazaar("workspace-request", "workspace"), tiers)
    text = f"A persistent sandbox that may run for {settings.workspace_minutes:g} minutes."
    url, prices = f"{settings.url}/api/workspaces", settings.workspace_prices
    return {tier: Offer(url, text, prices[tier], about) for tier in tiers}


def _operations(settings: Settings, tiers: list[str]) -> tuple[Operation, Operation]:
    prices = tuple(settings.workspace_prices[tier] for tier in tiers)
    minutes = f"{settings.workspace_minutes:g} minutes"
    create = Operation(
        TOPIC,
        "createWorkspace",
        f"Buy a persistent sandbox, with {minutes} of running time",
        "workspace",
        "workspace-request",
        "optional",
        prices,
        description="Whoever has the answer's `url` controls the workspace. The `llms.txt` "
        "under that URL describes its commands, files, shell and bridges.",
    )
    extend = Operation(
        TOPIC,
        "extendWorkspace",
        f"Buy {minutes} more, at the same price",
        "workspace",
        key="optional",
        prices=prices,
        description="It takes no body, and its answer leaves out the `url`.",
    )
    return create, extend


def routes(
    paywall: Paywall, workspaces: Workspaces, replica: Replica, settings: Settings, tiers: list[str]
) -> list[BaseRouteHandler]:
    offers, (creating, extending) = _offers(settings, tiers), _operations(settings, tiers)
    listed, seconds = next(iter(offers.values())), settings.workspace_minutes * 60

    @post("/api/workspaces", operation=creating)
    async def buy(request: Incoming) -> ASGIApp:
        fields = await read_object(request)
        if fields is None and is_unpaid(request):
            return paywall.quote(request, listed)
        check_offered((fields or {}).get("tier"), offers)
        tier = TIERS[checked(request, "workspace-request", fields or {})["tier"]]
        offer = offers[tier.name]
        order = NewWorkspace(workspaces, tier, offer.price, seconds, settings.url)
        return await paywall.charge(request, offer, order)

    @get("/api/workspaces", operation=quoting(TOPIC, "quoteWorkspace", "a workspace"))
    async def quote(request: Incoming) -> ASGIApp:
        return paywall.quote(request, listed)

    # By id, not under the secret URL, because a 402 names its route to the facilitator.
    @post("/api/workspaces/{workspace_id:str}/extend", operation=extending)
    async def extend(request: Incoming, workspace_id: FromPath[str]) -> ASGIApp:
        workspace_id = urllib.parse.quote(workspace_id[:_LONGEST_ID])
        try:
            record = await workspaces.registry.get(workspace_id)
            # Only the replica that keeps its disk can tell whether it starts.
            if record.node != workspaces.node and not is_unpaid(request):
                return functools.partial(pass_on, replica, record.node)
            check_offered(record.tier, offers)
            offer, kind = offers[record.tier], MoreTime
        except MissingError:  # Directories probe with a made-up id, and expect a 402.
            offer, kind = listed, MoreTimeForRemoved
        await read_no_fields(request)
        offer = replace(offer, url=f"{offer.url}/{workspace_id}/extend", extensions={})
        order = kind(workspaces, workspace_id, offer.price, seconds)
        return await paywall.charge(request, offer, order)

    return [buy, quote, extend]
