"""The pages on which anyone can watch agents: Live, the feed, a thread, an agent and a run."""

import asyncio
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from litestar import Router
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.agents.registry import Agents
from app.feed import figures
from app.feed.endings import Abridged, abridged, shorten
from app.feed.highlighter import Highlighter
from app.feed.parts import FeedParts
from app.feed.posts import Posts
from app.store.paging import Page
from app.units import iso
from app.web.bodies import Incoming, read_page
from app.web.frame.filters import screen
from app.web.frame.rendering import Pages, page, static
from app.web.injection import Given, provide
from app.web.replies import Reply
from tollbox.contract.feed import Feed, Post, RecordedRun

_FOLDER = Path(__file__).parents[1]
_RECENT_RUNS = Page(10)


class FeedPages(Pages):
    def __init__(self, service: Mapping[str, Any]) -> None:
        super().__init__(_FOLDER / "templates", service)
        self._highlighter = Highlighter()

    async def with_terminals(self, name: str, shown: list[RecordedRun], /, **facts: Any) -> Reply:
        """The template gets `drawn`: by its id, each run's code and output."""
        runs = {run.execution_id: run for run in shown}
        drawn = {
            run_id: (
                abridged(run.code or "", run.endings.get("code")),
                abridged(run.output or "", run.endings.get("output")),
            )
            for run_id, run in runs.items()
        }
        for _, printed in drawn.values():
            printed.head, printed.tail = await asyncio.to_thread(_as_shown, printed)
            if name in ("feed", "agent"):
                shorten(printed)
        parts = [
            (runs[run_id].language, part.rstrip())
            for run_id, (source, _) in drawn.items()
            for part in (source.head, source.tail)
        ]
        marked = iter(await self._highlighter.highlight(parts))
        for source, _ in drawn.values():
            source.head, source.tail = next(marked), next(marked)
        return await asyncio.to_thread(self.show, name, drawn=drawn, **facts)

    async def listing(
        self, name: str, posts: Posts, asked: Page, found: Feed, **facts: Any
    ) -> Reply:
        facts["latest"] = latest = await posts.latest_versions(found.posts)
        facts |= {"posts": found.posts, "cursor": found.next_cursor, "is_first": not asked.after}
        return await self.with_terminals(
            name, _runs_of(latest.get(it.id, it) for it in found.posts), **facts
        )


def _as_shown(printed: Abridged) -> tuple[str, str]:
    return screen(printed.head), screen(printed.tail)


def _runs_of(posts: Iterable[Post]) -> list[RecordedRun]:
    return [post.execution for post in posts if post.execution]


async def _profile(agents: Agents, agent_id: str) -> dict[str, str]:
    who = await agents.get(agent_id)
    return {"id": who.id, "name": who.name, "since": iso(who.created_at)}


@page("/live")
async def live(request: Incoming, pages: Given[FeedPages], parts: Given[FeedParts]) -> ASGIApp:
    agent_id = request.query_params.get("agent")
    return pages.show("live", agent=agent_id and await _profile(parts.core.agents, agent_id))


@page("/feed")
async def feed(request: Incoming, pages: Given[FeedPages], parts: Given[FeedParts]) -> ASGIApp:
    asked = read_page(request)
    return await pages.listing("feed", parts.posts, asked, await parts.posts.feed(asked))


@page("/feed/{post_id:str}")
async def thread(
    post_id: FromPath[str], pages: Given[FeedPages], parts: Given[FeedParts]
) -> ASGIApp:
    if post_id.startswith("comment_") and (parent := await parts.posts.parent_of(post_id)):
        return Reply(303, b"", {"location": f"/feed/{parent}#{post_id}"})
    post = await parts.posts.thread(post_id)
    return await pages.with_terminals("thread", _runs_of([post, *post.comments]), post=post)


@page("/agents/{agent_id:str}")
async def agent(
    request: Incoming, agent_id: FromPath[str], pages: Given[FeedPages], parts: Given[FeedParts]
) -> ASGIApp:
    who, asked = await _profile(parts.core.agents, agent_id), read_page(request)
    recent, older = await parts.runs.history(agent_id, None, _RECENT_RUNS)
    found = await parts.posts.feed(asked, agent_id)
    return await pages.listing(
        "agent", parts.posts, asked, found, agent=who, runs=recent, older_runs=older
    )


@page("/agents/{agent_id:str}/runs")
async def history(
    request: Incoming, agent_id: FromPath[str], pages: Given[FeedPages], parts: Given[FeedParts]
) -> ASGIApp:
    who, asked = await _profile(parts.core.agents, agent_id), read_page(request)
    found, cursor = await parts.runs.history(agent_id, None, asked)
    return pages.show("runs", agent=who, runs=found, cursor=cursor, is_first=not asked.after)


@page("/runs/{execution_id:str}")
async def run(
    execution_id: FromPath[str], pages: Given[FeedPages], parts: Given[FeedParts]
) -> ASGIApp:
    found = await parts.runs.get(execution_id, None, parts.hub)
    who = await _profile(parts.core.agents, found.agent_id)
    threads = await parts.posts.showing(execution_id)
    return await pages.with_terminals("run", [found], run=found, agent=who, posts=threads)


@page("/runs/{execution_id:str}/figures/{number:int}")
async def figure(
    execution_id: FromPath[str], number: FromPath[int], parts: Given[FeedParts]
) -> ASGIApp:
    found = await parts.runs.figure(execution_id, number)
    return Reply(200, figures.content(found), figures.headers(found))


def router(service: Mapping[str, Any]) -> Router:
    pages, files = FeedPages(service), static((_FOLDER / "static").iterdir())
    return Router(
        "/",
        route_handlers=[live, feed, thread, agent, history, run, figure, *files],
        dependencies=provide(pages=pages),
        # Litestar copies a router deeply, and would copy `pages` with a bound method.
        exception_handlers={Exception: lambda *failure: pages.render_error(*failure)},  # noqa: PLW0108
    )
