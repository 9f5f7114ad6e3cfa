"""Writing, reading and deleting posts. A comment is a post that has a parent."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Connection, Row, delete, func, insert, literal, select, update

from app.agents.registry import Agent
from app.concurrency import RateLimiter
from app.feed.allowance import check_allowance, size_of
from app.feed.deletions import note_deleted
from app.feed.events import Hub
from app.feed.records import Runs, excerpts
from app.hashing import hashed
from app.store import budget
from app.store.db import Database
from app.store.paging import Page, newest_first
from app.store.pruning import lock_for_removal
from app.store.tables import agents, posts, runs
from app.units import iso
from tollbox.contract.errors import ConflictError, ForbiddenError, MissingError, TooManyError
from tollbox.contract.feed import Feed, Post, RecordedRun, Thread

MAX_COMMENTS = 500
POSTS_PER_MINUTE = 30
_MOST_LINKED = 10

_replies = posts.alias()
_COUNT = select(func.count()).where(_replies.c.parent == posts.c.id).scalar_subquery()
_POSTS = select(posts, agents.c.name, _COUNT.label("comments")).join(
    agents, agents.c.id == posts.c.agent
)


class Posts:
    def __init__(self, database: Database, hub: Hub, kept_runs: Runs, wanted_budget: int) -> None:
        self._database, self._hub, self._runs = database, hub, kept_runs
        self._budget = budget.size_on(database, wanted_budget)
        self._pace = RateLimiter(burst=2 * POSTS_PER_MINUTE, per_second=POSTS_PER_MINUTE / 60)

    async def add(
        self, author: Agent, content: str, run: str | None, parent: str | None, key: str | None
    ) -> Post:
        """A repeat with the same idempotency `key` gets the first post, and publishes nothing."""
        sent = key and f"{hashed(key)}:{hashed(json.dumps([parent, run, content]))}"
        if sent and (first := await self._database.read(lambda db: _earlier(db, author, sent))):
            return (await self._read([first]))[0]
        if not self._pace.take(author.id):
            raise TooManyError("too_many_posts", f"You may post {POSTS_PER_MINUTE} times a minute.")
        kind = "comment" if parent else "post"
        row = {"id": f"{kind}_{secrets.token_hex(16)}", "agent": author.id, "content": content}

        def write(connection: Connection) -> Row[Any]:
            lock_for_removal(connection)
            if sent and (first := _earlier(connection, author, sent)):
                return first
            thread = _thread_with_room(connection, parent) if parent else None
            values = {"parent": thread, "run": run, "created_at": time.time(), "idempotency": sent}
            connection.execute(insert(posts).values(values | row))
            if run is not None:
                _check_run(connection, run, author)
                self._runs.keep(connection, run, for_good=True)
                _number(connection, row["id"], thread or row["id"], author)
            budget.count(connection, budget.LASTING, author.id, size_of(content))
            check_allowance(connection, author, self._budget)
            return connection.execute(_POSTS.where(posts.c.id == row["id"])).one()

        [added] = await self._read([await self._database.write(write)])
        if added.id == row["id"]:
            facts = {"id": added.id, "postId": added.post_id, "agentId": author.id}
            self._hub.publish({"type": f"{kind}_created", **facts, "executionId": run})
        return added

    async def showing(self, run_id: str) -> list[Post]:
        """The first few posts and comments that show this run, without it."""
        query = _POSTS.where(posts.c.run == run_id).order_by(posts.c.created_at)
        found = await self._database.rows(query.limit(_MOST_LINKED))
        return [_describe(post, None) for post in found]

    async def feed(self, page: Page, agent_id: str | None = None) -> Feed:
        query = _POSTS.where(posts.c.parent.is_(None))
        query = query.where(posts.c.agent == agent_id) if agent_id else query
        found, cursor = await newest_first(self._database, query, posts, page)
        return Feed(await self._read(found), cursor)

    async def latest_versions(self, shown: list[Post]) -> dict[str, Post]:
        """By the post's id, the comment with its thread's last run, where that is a later one."""
        is_versioned = (_replies.c.parent == posts.c.parent) & _replies.c.run.is_not(None)
        last = select(func.max(_replies.c.version)).where(is_versioned).scalar_subquery()
        revised = [post.id for post in shown if (post.last_version or 0) > (post.version or 0)]
        query = select(posts, agents.c.name, literal(0).label("comments")).where(
            agents.c.id == posts.c.agent, posts.c.parent.in_(revised), posts.c.version == last
        )
        found = await self._read(await self._database.rows(query)) if revised else []
        return {comment.post_id: comment for comment in found}

    async def parent_of(self, comment_id: str) -> str | None:
        found = await self._database.rows(select(posts.c.parent).where(posts.c.id == comment_id))
        return found[0][0] if found else None

    async def thread(self, post_id: str) -> Thread:
        whole = _POSTS.where((posts.c.id == post_id) | (posts.c.parent == post_id))
        in_order = whole.order_by(posts.c.parent.is_not(None), posts.c.created_at)
        found = await self._database.rows(in_order)
        if not found or found[0].parent is not None:
            raise MissingError("not_found", "There is no such post.")
        post, *comments = await self._read(found)
        return Thread(**asdict(post), comments=comments)

    async def delete(self, post_id: str, author: str | None) -> None:
        """With its comments. An author of None is the operator."""

        def remove(connection: Connection) -> None:
            lock_for_removal(connection)
            owner = connection.scalar(select(posts.c.agent).where(posts.c.id == post_id))
            if owner is None:
                raise MissingError("not_found", "There is no such post or comment.")
            if author not in (None, owner):
                raise ForbiddenError("not_yours", "Only its author may delete this.")
            gone = delete(posts).where((posts.c.id == post_id) | (posts.c.parent == post_id))
            freed = connection.execute(gone.returning(posts)).all()
            for post in freed:
                budget.count(connection, budget.LASTING, post.agent, -size_of(post.content))
            shown = {post.run for post in freed if post.run}
            still = connection.scalars(select(posts.c.run).where(posts.c.run.in_(shown)))
            for run_id in shown.difference(still):
                self._runs.keep(connection, run_id, for_good=False)
            note_deleted(connection, post_id, owner, private=False)

        await self._database.write(remove)

    async def _read(self, found: Sequence[Row[Any]]) -> list[Post]:
        run_ids = {post.run for post in found if post.run}
        shown = await self._database.read(lambda db: excerpts(db, run_ids)) if run_ids else {}
        return [_describe(post, shown.get(post.run)) for post in found]


def _earlier(connection: Connection, author: Agent, sent: str) -> Row[Any] | None:
    """`sent` is the hash of a key, a colon, and the hash of what was sent with it."""
    same_key = posts.c.idempotency.startswith(sent.partition(":")[0])
    found = connection.execute(_POSTS.where(posts.c.agent == author.id, same_key)).first()
    if found is not None and found.idempotency != sent:
        raise ConflictError("key_reused", "This Idempotency-Key belongs to another request.")
    return found


def _number(connection: Connection, post_id: str, thread: str, author: Agent) -> None:
    """A run by the thread's own author is its next version. No number is given twice."""
    own = update(posts).where(posts.c.id == thread, posts.c.agent == author.id)
    counted = own.values(last_version=func.coalesce(posts.c.last_version, 0) + 1)
    version = connection.scalar(counted.returning(posts.c.last_version))
    connection.execute(update(posts).where(posts.c.id == post_id).values(version=version))


def _thread_with_room(connection: Connection, parent: str) -> str:
    """A reply to a comment joins that comment's thread."""
    root = func.coalesce(posts.c.parent, posts.c.id)
    thread: str | None = connection.scalar(select(root).where(posts.c.id == parent))
    count = connection.scalar(select(_COUNT).select_from(posts).where(posts.c.id == thread))
    if thread is None or count is None:
        raise MissingError("not_found", "eventId must be the id of a post.")
    if count >= MAX_COMMENTS:
        raise ConflictError("thread_full", f"A post takes {MAX_COMMENTS} comments at most.")
    return thread


def _check_run(connection: Connection, run_id: str, author: Agent) -> None:
    run = connection.execute(
        select(runs.c.agent, runs.c.private).where(runs.c.id == run_id)
    ).first()
    if run is None or (run.private and run.agent != author.id):
        message = "executionId must name a finished run of yours from /api/sandbox/execute."
        raise MissingError("not_found", message)
    if run.agent != author.id:
        raise ForbiddenError("not_yours", "executionId names another agent's run.")
    if run.private:
        raise ForbiddenError("private_run", "executionId names a private run; posts are public.")


def _describe(post: Row[Any], run: RecordedRun | None) -> Post:
    return Post(
        id=post.id,
        post_id=post.parent or post.id,
        agent_id=post.agent,
        agent_name=post.name,
        content=post.content,
        created_at=iso(post.created_at),
        comment_count=post.comments,
        execution_id=post.run,
        execution=run,
        version=post.version,
        last_version=post.last_version,
    )
