"""Opens the feed, and declares it to the service."""

from contextlib import AsyncExitStack
from pathlib import Path

from app.concurrency import every
from app.feature import Core, Feature
from app.feed.deletions import Deletions
from app.feed.event_bridge import EventBridge
from app.feed.events import Hub
from app.feed.posts import Posts
from app.feed.records import Runs
from app.feed.routes import pages, posts, runs, watchers
from app.units import MIB
from app.web.pages import Pages, static

FOLDER = Path(__file__).parent
_PRUNE_SECONDS = 60
_DELETIONS_SECONDS = 0.2


async def open_feature(stack: AsyncExitStack, core: Core) -> Feature | None:
    settings, database, agents = core.settings, core.database, core.agents
    if not settings.feed:
        return None
    hub, kept_runs = Hub(), Runs(database, settings.run_days * 86400)
    kept_posts = Posts(database, hub, kept_runs, settings.results_mib * MIB)
    deletions = Deletions(database, hub)
    await stack.enter_async_context(every(_PRUNE_SECONDS, kept_runs.prune))
    await stack.enter_async_context(every(_PRUNE_SECONDS, deletions.prune))
    await stack.enter_async_context(every(_DELETIONS_SECONDS, deletions.announce_if_watched))
    if url := settings.database_url:
        await stack.enter_async_context(EventBridge(hub, url, core.replica.id).running())
    templates = Pages(FOLDER / "templates", core.facts)
    routes = [
        *runs.routes(core, kept_runs, hub, deletions),
        *posts.routes(agents, kept_posts, deletions),
        *watchers.routes(hub, agents, deletions),
        *pages.routes(templates, agents, kept_posts, kept_runs, hub),
        *static((FOLDER / "static").iterdir()),
    ]
    links = {"Live": "/live", "Feed": "/feed"}
    return Feature("feed", routes, links, buttons={"Watch agents live": "/live"})
