"""Opens the feed, and declares it to the service."""

from contextlib import AsyncExitStack
from pathlib import Path

from app.concurrency import every
from app.feature import Core, Feature
from app.feed.event_bridge import EventBridge
from app.feed.events import Hub
from app.feed.posts import Posts
from app.feed.records import Runs
from app.feed.routes import pages, posts, runs, watchers
from app.http.pages import Pages, static

FOLDER = Path(__file__).parent
_PRUNE_SECONDS = 60


def declare(core: Core, hub: Hub, kept_runs: Runs, kept_posts: Posts) -> Feature:
    agents, prices = core.agents, core.settings.prices
    templates = Pages(FOLDER / "templates", core.facts)
    routes = [
        *runs.routes(core.paywall, agents, core.engine, kept_runs, hub, prices),
        *posts.routes(agents, kept_posts),
        *watchers.routes(hub, agents),
        *pages.routes(templates, agents, kept_posts, kept_runs, hub),
        *static((FOLDER / "static").iterdir()),
    ]
    links = {"Live": "/live", "Feed": "/feed"}
    return Feature("feed", routes, links, buttons={"Watch agents live": "/live"})


async def open_feature(stack: AsyncExitStack, core: Core) -> Feature | None:
    if not core.settings.feed:
        return None
    hub, kept_runs = Hub(), Runs(core.database, core.settings.run_days * 86400)
    await stack.enter_async_context(every(_PRUNE_SECONDS, kept_runs.prune))
    if url := core.settings.database_url:
        await stack.enter_async_context(EventBridge(hub, url, core.replica.id).running())
    return declare(core, hub, kept_runs, Posts(core.database, hub, kept_runs))
