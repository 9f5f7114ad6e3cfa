"""/api/workspaces: buying a workspace, and more time for one."""

import functools
import urllib.parse

import msgspec
from litestar import Router, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec import Struct
from msgspec.structs import replace

from app.sandbox.tiers import usual_tier
from app.settings import Settings
from app.web.bodies import Incoming, parsed, read_no_fields, read_object
from app.web.contract.bazaar import bazaar
from app.web.contract.offered_tiers import check_offered, fill_in_tier, narrowed
from app.web.injection import Given, provide
from app.web.operations import Operation, quoting
from app.web.paywall import Paywall, is_unpaid
from app.workspaces.pricing import price_of
from app.workspaces.routes.access import pass_on
from app.workspaces.routes.context import Hosting
from app.workspaces.snapshot_rows import no_such_snapshot
from app.workspaces.snapshots import check_fits
from app.workspaces.workspace_orders import MoreTime, MoreTimeForRemoved, NewWorkspace
from app.workspaces.workspace_registry import sized
from tollbox.contract.errors import MissingError
from tollbox.contract.workspaces import WorkspaceRequest, WorkspaceStatus
from tollbox.contract.x402.offer import Offer

TOPIC = "Workspaces"
_LONGEST_ID = 64


def _offers(settings: Settings, tiers: list[str]) -> dict[str, Offer]:
    about = narrowed(bazaar(WorkspaceRequest, WorkspaceStatus), tiers)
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
        WorkspaceStatus,
        WorkspaceRequest,
        "optional",
        prices,
        errors=(404,),
        description="Whoever has the answer's `url` controls the workspace. The `llms.txt` "
        "under that URL describes its commands, files, snapshots, shell and bridges. Each GiB of "
        f"disk beyond the tier's adds ${settings.workspace_gib_price:g}.",
    )
    extend = Operation(
        TOPIC,
        "extendWorkspace",
        f"Buy {minutes} more, at the same price",
        WorkspaceStatus,
        key="optional",
        prices=prices,
        description="It takes no body, and its answer leaves out the `url`.",
    )
    return create, extend


class Terms(Struct, frozen=True):
    hosting: Hosting
    paywall: Paywall
    offers: dict[str, Offer]
    """By tier."""
    seconds: float

    @property
    def listed(self) -> Offer:
        """What is quoted to a request that names no tier."""
        return self.offers[usual_tier(self.offers)]


async def buy(request: Incoming, terms: Given[Terms]) -> ASGIApp:
    fields = await read_object(request)
    if fields is None and is_unpaid(request):
        return terms.paywall.quote(request, terms.listed)
    workspaces, fields = terms.hosting.workspaces, fields or {}
    has_tier = fields.get("tier") is not None
    fill_in_tier(fields, terms.offers)
    asked = parsed(request, WorkspaceRequest, fields)
    tier, saved = sized(str(asked.tier), asked.disk_mib), None
    if asked.snapshot:
        saved = await workspaces.machine.snapshots.by_secret(asked.snapshot)
        asked = replace(asked, tier=asked.tier if has_tier else None)
        if saved is None and is_unpaid(request):
            raise no_such_snapshot()
    if saved:
        tier = sized(tier.name if has_tier else saved.tier, asked.disk_mib or saved.disk_mib)
        check_offered(tier.name, terms.offers)
        check_fits(saved, tier)
        if saved.node != workspaces.node and not is_unpaid(request):
            body = msgspec.json.encode(asked)
            return functools.partial(pass_on, terms.hosting.replica, saved.node, body=body)
    if asked.installs:
        workspaces.check_has_installs()
    offer = replace(terms.offers[tier.name], price=price_of(terms.hosting.settings, tier))
    order = NewWorkspace(workspaces, tier, offer.price, terms.seconds, asked, saved)
    return await terms.paywall.charge(request, offer, order)


async def quote(request: Incoming, terms: Given[Terms]) -> ASGIApp:
    return terms.paywall.quote(request, terms.listed)


async def extend(request: Incoming, workspace_id: FromPath[str], terms: Given[Terms]) -> ASGIApp:
    """By id, not under the secret URL, because a 402 names its route to the facilitator."""
    workspaces = terms.hosting.workspaces
    workspace_id = urllib.parse.quote(workspace_id[:_LONGEST_ID])
    try:
        record = await workspaces.registry.get(workspace_id)
        # Only the replica that keeps its disk can tell whether it starts.
        if record.node != workspaces.node and not is_unpaid(request):
            return functools.partial(pass_on, terms.hosting.replica, record.node)
        check_offered(record.tier, terms.offers)
        price = price_of(terms.hosting.settings, record.size)
        offer, kind = replace(terms.offers[record.tier], price=price), MoreTime
    except MissingError:  # Directories probe with a made-up id, and expect a 402.
        offer, kind = terms.listed, MoreTimeForRemoved
    await read_no_fields(request)
    offer = replace(offer, url=f"{offer.url}/{workspace_id}/extend", extensions={})
    order = kind(workspaces, workspace_id, offer.price, terms.seconds)
    return await terms.paywall.charge(request, offer, order)


def router(hosting: Hosting, paywall: Paywall, tiers: list[str]) -> Router:
    """The routes are declared here, since their descriptions have this server's prices."""
    settings = hosting.settings
    terms = Terms(hosting, paywall, _offers(settings, tiers), settings.workspace_minutes * 60)
    creating, extending = _operations(settings, tiers)
    return Router(
        "/api/workspaces",
        route_handlers=[
            post("/", operation=creating)(buy),
            get("/", operation=quoting(TOPIC, "quoteWorkspace", "a workspace"))(quote),
            post("/{workspace_id:str}/extend", operation=extending)(extend),
        ],
        dependencies=provide(terms=terms),
    )
