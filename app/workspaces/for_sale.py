"""Opens workspaces for sale, and declares them to the service and to `tollbox doctor`."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from litestar import Router
from msgspec.structs import replace

from app.concurrency import every
from app.feature import Core, Feature, TierPrice
from app.sandbox.choice import Isolation
from app.sandbox.tiers import usual_tier
from app.settings import Settings
from app.workspaces.bridges import Bridges
from app.workspaces.egress import Egress
from app.workspaces.holders import CHECK_SECONDS
from app.workspaces.host import Workspaces, open_workspaces
from app.workspaces.previews import Previews
from app.workspaces.routes import buying, mcp, owned, routing
from app.workspaces.routes.context import Hosting
from app.workspaces.session import try_out
from tollbox.contract.money import dollars

_PRUNE_SECONDS = 60


OpenRoutes = Callable[[AsyncExitStack, Core, Workspaces], Awaitable[list[Router]]]
"""Another protocol in front of the same workspaces."""


async def open_feature(stack: AsyncExitStack, core: Core, *more: OpenRoutes) -> Feature | None:
    settings, engine = core.settings, core.engine
    if not settings.workspaces:
        return None
    gateway = engine.installer.gateway if engine.installer else None
    workspaces = await stack.enter_async_context(
        open_workspaces(
            settings, engine.backend, engine.capacity, core.database, core.replica.node, gateway
        )
    )
    seconds = min(_PRUNE_SECONDS, settings.workspace_days * 86400)
    await stack.enter_async_context(every(seconds, workspaces.prune))
    await stack.enter_async_context(every(CHECK_SECONDS, workspaces.holders.end_outdated))
    previews = Previews(settings.url, settings.preview_domain)
    hosting = Hosting(settings, core.replica, workspaces, Bridges(core.database), previews)
    routes = [owned.router(core.agents, workspaces, settings.url), *routing.bought(hosting)]
    feature = Feature(
        "workspaces",
        routes,
        check=workspaces.check,
        sold_out=workspaces.sold_out,
        drain=workspaces.close,
        middleware=lambda service: routing.before_service(service, previews),
    )
    if not (tiers := engine.capacity.workspace_tiers):
        return feature
    for open_routes in more:
        routes = [*routes, *await open_routes(stack, core, workspaces)]
    prices = {tier: f"${dollars(settings.workspace_prices[tier])}" for tier in tiers}
    minutes = settings.workspace_minutes
    by_tier = {tier: f"{price} for {minutes:g} min" for tier, price in prices.items()}
    listed = ", ".join(f"{tier} {price}" for tier, price in prices.items())
    return replace(
        feature,
        routes=[
            buying.router(hosting, core.paywall, tiers),
            mcp.listing(engine.languages),
            *routes,
        ],
        tier_prices=[TierPrice("workspace", "createWorkspace", by_tier)],
        notes={
            buying.TOPIC: f'POST /api/workspaces takes `{{"tier": "{usual_tier(tiers)}"}}`, '
            f"and may have `installs`, `diskMiB` and `from`. Prices: {listed}."
        },
    )


async def doctor(settings: Settings, isolation: Isolation) -> str:
    if not settings.workspaces:
        return "switched off"
    egress = Egress(settings.allowed_hosts, settings.private_hosts)
    network = "the allowed hosts" if egress else "no network"
    with isolation.open() as backend:
        await try_out(backend, settings.data_dir)
    return f"one started, with a disk; they get {network}"
