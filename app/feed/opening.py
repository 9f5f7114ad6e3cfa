"""Opens the feed, and declares it to the service."""

from contextlib import AsyncExitStack

from litestar import Router

from app.agents.callers import provide_callers
from app.concurrency import every
from app.feature import Core, Feature
from app.feed.deletions import Deletions
from app.feed.event_bridge import EventBridge
from app.feed.events import Hub
from app.feed.parts import FeedParts
from app.feed.posts import Posts
from app.feed.records import Runs
from app.feed.routes import feed_pages, post_routes, run_routes, watchers
from app.units import MIB
from app.web.injection import provide

_PRUNE_SECONDS = 60
_DELETIONS_SECONDS = 0.2


async def open_feed(stack: AsyncExitStack, core: Core) -> Feature | None:
    settings, database, agents = core.settings, core.database, core.agents
    if not settings.feed:
        return None
    hub, runs = Hub(), Runs(database, settings.run_days * 86400)
    posts = Posts(database, hub, runs, settings.results_mib * MIB)
    deletions = Deletions(database, hub)
    await stack.enter_async_context(every(_PRUNE_SECONDS, runs.prune))
    await stack.enter_async_context(every(_PRUNE_SECONDS, deletions.prune))
    await stack.enter_async_context(every(_DELETIONS_SECONDS, deletions.announce_if_watched))
    if url := settings.database_url:
        await stack.enter_async_context(EventBridge(hub, url, core.replica.id).running())
    handlers = [*run_routes.handlers(core), *post_routes.HANDLERS]
    router = Router(
        "/",
        route_handlers=[*handlers, watchers.router(agents), feed_pages.router(core.facts)],
        dependencies=provide(parts=FeedParts(core, hub, runs, posts, deletions))
        | provide_callers(agents),
    )
    links = {"Live": "/live", "Feed": "/feed"}
    return Feature("feed", [router], links, buttons={"Watch agents live": "/live"})
