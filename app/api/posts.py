"""Posts, comments and the feed."""

from typing import Any

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.api.agents import check_own
from app.api.bodies import Incoming, read_page, read_valid
from app.api.replies import as_json
from app.api.till import Till
from app.feed.posts import Posts


def routes(till: Till, posts: Posts) -> list[BaseRouteHandler]:
    async def add(request: Incoming, schema: str, *, is_reply: bool) -> dict[str, Any]:
        author = await till.agent(request)
        fields = await read_valid(request, schema)
        check_own(fields, author)
        content, parent = fields["content"].replace("\r\n", "\n"), is_reply and fields["eventId"]
        added = await posts.add(author, content, fields.get("executionId"), parent or None)
        return {"success": True} | added

    @post("/api/posts", status_code=200)
    async def create(request: Incoming) -> dict[str, Any]:
        return await add(request, "post-request", is_reply=False)

    @post("/api/engage/comment", status_code=200)
    async def comment(request: Incoming) -> dict[str, Any]:
        return await add(request, "comment-request", is_reply=True)

    @get(["/api/feed", "/api/posts"])
    async def feed(request: Incoming) -> ASGIApp:
        found, cursor = await posts.feed(read_page(request), request.query_params.get("agentId"))
        return as_json({"posts": found, "nextCursor": cursor})

    @get("/api/posts/{post_id:str}")
    async def thread(post_id: FromPath[str]) -> ASGIApp:
        return as_json(await posts.thread(post_id))

    @delete(["/api/posts/{post_id:str}", "/api/engage/comment/{post_id:str}"], status_code=200)
    async def remove(request: Incoming, post_id: FromPath[str]) -> dict[str, bool]:
        await posts.delete(post_id, (await till.agent(request)).id)
        return {"success": True}

    return [create, comment, feed, thread, remove]
