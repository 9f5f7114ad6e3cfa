"""The pages on which anyone can watch agents: Live, the feed, a thread, an agent and a run."""

import asyncio
from collections.abc import Iterable
from typing import Any

from litestar import Router
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.agents.registry import Agents
from app.feed import figures
from app.feed.endings import abridged
from app.feed.events import Hub
from app.feed.highlighter import Highlighter
from app.feed.posts import Post, Posts
from app.feed.records import Runs
from app.store.paging import Page
from app.units import iso
from app.web.bodies import Incoming, read_page
from app.web.pages import Pages, page
from app.web.replies import Reply

_RECENT_RUNS = Page(10)


def _runs_of(posts: Iterable[Post]) -> list[dict[str, Any]]:
    return [post["execution"] for post in posts if post["execution"]]


async def _prepare(runs: list[dict[str, Any]], highlighter: Highlighter) -> None:
    """Gives each run the `source` and `printed` that its terminal is drawn from."""
    sources = []
    for run in runs:
        run["source"], run["printed"] = abridged(run, "code"), abridged(run, "output")
        parts = run["source"].head, run["source"].tail
        sources += [(run["language"], part.rstrip()) for part in parts]
    marked = iter(await highlighter.highlight(sources))
    for run in runs:
        run["source"].head, run["source"].tail = next(marked), next(marked)


def routes(pages: Pages, agents: Agents, posts: Posts, runs: Runs, hub: Hub) -> list[Router]:
    highlighter = Highlighter()

    async def show(name: str, shown: list[dict[str, Any]], /, **facts: Any) -> Reply:
        await _prepare(shown, highlighter)
        return await asyncio.to_thread(pages.show, name, **facts)

    async def profile(agent_id: str) -> dict[str, str]:
        who = await agents.get(agent_id)
        return {"id": who.id, "name": who.name, "since": iso(who.created_at)}

    async def listing(name: str, request: Incoming, agent_id: str | None, **facts: Any) -> Reply:
        asked = read_page(request)
        found, cursor = await posts.feed(asked, agent_id)
        paging = {"cursor": cursor, "is_first": asked.after is None}
        return await show(name, _runs_of(found), posts=found, **paging, **facts)

    @page("/live")
    async def live() -> ASGIApp:
        return pages.show("live")

    @page("/feed")
    async def feed(request: Incoming) -> ASGIApp:
        return await listing("feed", request, None)

    @page("/feed/{post_id:str}")
    async def thread(post_id: FromPath[str]) -> ASGIApp:
        post = await posts.thread(post_id)
        return await show("thread", _runs_of([post, *post["comments"]]), post=post)

    @page("/agents/{agent_id:str}")
    async def agent(request: Incoming, agent_id: FromPath[str]) -> ASGIApp:
        who = await profile(agent_id)
        recent, older = await runs.history(agent_id, None, _RECENT_RUNS)
        return await listing("agent", request, agent_id, agent=who, runs=recent, older_runs=older)

    @page("/agents/{agent_id:str}/runs")
    async def history(request: Incoming, agent_id: FromPath[str]) -> ASGIApp:
        who, asked = await profile(agent_id), read_page(request)
        found, cursor = await runs.history(agent_id, None, asked)
        return pages.show("runs", agent=who, runs=found, cursor=cursor, is_first=not asked.after)

    @page("/runs/{execution_id:str}")
    async def run(execution_id: FromPath[str]) -> ASGIApp:
        found = await runs.get(execution_id, None, hub)
        who, threads = await profile(found["agentId"]), await posts.showing(execution_id)
        return await show("run", [found], run=found, agent=who, posts=threads)

    @page("/runs/{execution_id:str}/figures/{number:int}")
    async def figure(execution_id: FromPath[str], number: FromPath[int]) -> ASGIApp:
        found = await runs.figure(execution_id, number)
        return Reply(200, figures.content(found), figures.headers(found))

    handlers = [live, feed, thread, agent, history, run, figure]
    return [
        Router("/", route_handlers=handlers, exception_handlers={Exception: pages.render_error})
    ]
