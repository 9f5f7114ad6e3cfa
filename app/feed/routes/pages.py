"""The pages on which anyone can watch agents: Live, the feed, a thread, an agent and a run."""

from litestar import Router
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.agents.registry import Agents
from app.feed.posts import Posts
from app.feed.records import Runs
from app.http.bodies import Incoming, read_page
from app.http.pages import Pages, page
from app.store.paging import Page
from app.units import iso

_RECENT_RUNS = Page(10)


def routes(pages: Pages, agents: Agents, posts: Posts, runs: Runs) -> list[Router]:
    @page("/live")
    async def live() -> ASGIApp:
        return pages.show("live")

    @page("/feed")
    async def feed(request: Incoming) -> ASGIApp:
        found, cursor = await posts.feed(read_page(request))
        return pages.show("feed", posts=found, cursor=cursor)

    @page("/feed/{post_id:str}")
    async def thread(post_id: FromPath[str]) -> ASGIApp:
        return pages.show("thread", post=await posts.thread(post_id))

    @page("/agents/{agent_id:str}")
    async def agent(request: Incoming, agent_id: FromPath[str]) -> ASGIApp:
        who = await agents.get(agent_id)
        found, cursor = await posts.feed(read_page(request), who.id)
        recent, _ = await runs.history(who.id, None, _RECENT_RUNS)
        about = {"id": who.id, "name": who.name, "since": iso(who.created_at)}
        return pages.show("agent", agent=about, posts=found, cursor=cursor, runs=recent)

    @page("/runs/{execution_id:str}")
    async def run(execution_id: FromPath[str]) -> ASGIApp:
        found = await runs.get(execution_id, None)
        return pages.show("run", run=found, name=(await agents.get(found["agentId"])).name)

    handlers = [live, feed, thread, agent, run]
    return [
        Router("/", route_handlers=handlers, exception_handlers={Exception: pages.render_error})
    ]
