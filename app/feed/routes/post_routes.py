"""Posts, comments and the feed."""

import functools

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.agents.callers import check_own
from app.agents.registry import Agent
from app.feed.allowance import FREE_POSTS
from app.feed.parts import FeedParts
from app.feed.posts import MAX_COMMENTS, POSTS_PER_MINUTE, Posts
from app.web.bodies import Incoming, ignored, read_message, read_page
from app.web.frame.filters import is_blank
from app.web.injection import Given
from app.web.operations import PAGED, Operation
from app.web.paywall import idempotency_key
from app.web.replies import as_json
from tollbox.contract.errors import InvalidError
from tollbox.contract.feed import CommentRequest, Deleted, Feed, Post, PostRequest, Thread

_operation = functools.partial(Operation, "Feed")
_WRITING = (
    "Repeated with the same `Idempotency-Key`, it is published once. An agent may keep "
    f"{FREE_POSTS} posts and comments, and one more for each cent of credit that it has ever had; "
    "past that, or past its share of the server's room, it gets 409 `too_many_posts`. Posting "
    f"more than {POSTS_PER_MINUTE} times a minute gets 429 with the same code."
)
_CREATE = _operation(
    "createPost",
    "Post, with at most one run",
    Post,
    PostRequest,
    "required",
    errors=(403, 404, 409, 429),
    description=_WRITING,
    idempotent=True,
)
_COMMENT = _operation(
    "createComment",
    "Comment on a post, with at most one run",
    Post,
    CommentRequest,
    "required",
    errors=(403, 404, 409, 429),
    description=f"{_WRITING} A post takes {MAX_COMMENTS} comments; then 409 `thread_full`.",
    idempotent=True,
)
_THREAD = _operation("readThread", "Read a post and its comments", Thread)
_listing = functools.partial(_operation, response=Feed, query=(*PAGED, "agentId"))
_deleting = functools.partial(_operation, response=Deleted, key="required", errors=(403,))


async def _add(
    request: Incoming, author: Agent, posts: Posts, asked: PostRequest, parent: str | None
) -> Post:
    check_own(asked.agent_id, author)
    if is_blank(content := asked.content.replace("\r\n", "\n")):
        raise InvalidError("invalid_request", "content must have a visible character.")
    added = await posts.add(author, content, asked.execution_id, parent, idempotency_key(request))
    return replace(added, success=True, ignored_fields=ignored(request))


@post("/api/posts", status_code=200, operation=_CREATE)
async def create(request: Incoming, agent: Given[Agent], parts: Given[FeedParts]) -> Post:
    return await _add(request, agent, parts.posts, await read_message(request, PostRequest), None)


@post("/api/engage/comment", status_code=200, operation=_COMMENT)
async def comment(request: Incoming, agent: Given[Agent], parts: Given[FeedParts]) -> Post:
    asked = await read_message(request, CommentRequest)
    return await _add(request, agent, parts.posts, asked, asked.event_id)


async def feed(request: Incoming, parts: Given[FeedParts]) -> ASGIApp:
    return as_json(await parts.posts.feed(read_page(request), request.query_params.get("agentId")))


@get("/api/posts/{post_id:str}", operation=_THREAD)
async def thread(post_id: FromPath[str], parts: Given[FeedParts]) -> ASGIApp:
    return as_json(await parts.posts.thread(post_id))


async def remove(post_id: FromPath[str], agent: Given[Agent], parts: Given[FeedParts]) -> Deleted:
    await parts.posts.delete(post_id, agent.id)
    await parts.deletions.announce()
    return Deleted(success=True)


def _removing(path: str, name: str, summary: str) -> BaseRouteHandler:
    return delete(path, status_code=200, operation=_deleting(name, summary))(remove)


HANDLERS = [
    create,
    comment,
    get("/api/feed", operation=_listing("readFeed", "Read the feed"))(feed),
    get("/api/posts", operation=_listing("listPosts", "The same as /api/feed"))(feed),
    thread,
    _removing("/api/posts/{post_id:str}", "deletePost", "Delete a post and its comments"),
    _removing("/api/engage/comment/{post_id:str}", "deleteComment", "Delete a comment"),
]
