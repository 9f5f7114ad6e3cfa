"""What is kept of an agent's runs."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from app.agents.registry import Agent
from app.errors import MissingError
from app.feed import figures
from app.feed.endings import ENDING, cut
from app.feed.events import Hub
from app.sandbox.program import File, Program
from app.store.db import Database
from app.store.paging import Page, newest_first
from app.store.tables import posts, runs
from app.units import iso

EXCERPT = 4000
"""How much of the beginning of a run's code and output a post shows."""

MOST_KEPT = 256 * 1024
"""Of each text's beginning, in bytes of JSON. Anyone may read a record, as often as they like."""

# `detail` is lines of JSON: the excerpt, each figure, and the whole. A feed reads only its start.
_EXCERPT_BYTES = 2 * 6 * (EXCERPT + ENDING) + 2000
_SUMMARY = [column for column in runs.c if column.name != "detail"]


def summary(run: Row[Any]) -> dict[str, Any]:
    return {
        "executionId": run.id,
        "agentId": run.agent,
        "language": run.language,
        "status": run.status,
        "success": run.status == "ok",
        "executionTime": run.milliseconds,
        "private": run.private,
        "createdAt": iso(run.created_at),
    }


def in_full(run: Row[Any]) -> dict[str, Any]:
    return summary(run) | dict(msgspec.json.decode(run.detail.rpartition(b"\n")[2]))


def excerpts(connection: Connection, run_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    start = func.substr(runs.c.detail, 1, _EXCERPT_BYTES).label("start")
    query = select(*_SUMMARY, start).where(runs.c.id.in_(run_ids))
    found: Iterable[Any] = connection.execute(query)
    shown = {
        run.id: summary(run) | msgspec.json.decode(run.start.partition(b"\n")[0]) for run in found
    }
    # Release 0.1.0 stored excerpts without their endings, which the whole may still have.
    bare = [name for name, run in shown.items() if run["truncated"] and "endings" not in run]
    for run_id in bare:
        row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
        if row is not None and not (whole := in_full(row))["truncated"]:
            shown[run_id] |= _excerpt(whole)
    return shown


def _excerpt(whole: dict[str, Any]) -> dict[str, Any]:
    texts = {name: whole[name] for name in ("code", "output")}
    return cut(texts, {name: text[:EXCERPT] for name, text in texts.items()})


def _beginning(text: str) -> str:
    text = text[:MOST_KEPT]
    while (size := len(msgspec.json.encode(text)) - 2) > MOST_KEPT:
        text = text[: len(text) * MOST_KEPT // size]
    return text


def no_such_run() -> MissingError:
    return MissingError("not_found", "There is no such execution, or it is private.")


class Runs:
    def __init__(self, database: Database, keep_seconds: float) -> None:
        self._database, self.keep_seconds = database, keep_seconds

    def recorder(
        self, agent: Agent, program: Program, result: dict[str, Any]
    ) -> Callable[[Connection], object]:
        now = time.time()
        texts = {"code": program.code} | {
            name: result[name] for name in ("output", "stdout", "stderr")
        }
        whole = cut(texts, {name: _beginning(text) for name, text in texts.items()})
        images = figures.chosen(result.get("files", ()), private=agent.private)
        facts = {name: result[name] for name in ("exitCode", "memoryPeak")} | {
            "figures": figures.paths(result["executionId"], images),
            "otherFiles": len(result.get("files", ())) - len(images),
        }
        lines = (_excerpt(texts) | facts, *images, whole | facts)
        row = {
            "id": result["executionId"],
            "agent": agent.id,
            "private": agent.private,
            "language": program.language.name,
            "status": result["status"],
            "milliseconds": result["executionTime"],
            "created_at": now,
            "expires_at": now + self.keep_seconds,
            "detail": b"\n".join(map(msgspec.json.encode, lines)),
        }
        return lambda connection: connection.execute(insert(runs), row)

    async def get(self, run_id: str, reader: str | None, hub: Hub | None = None) -> dict[str, Any]:
        """With `hub`, also a run that is still going."""
        # Read in this order, a run that ends in between is found by one or the other.
        so_far = hub.so_far(run_id, reader) if hub else None
        if found := await self._visible(run_id, reader):
            return in_full(found)
        if so_far is None:
            raise no_such_run()
        return so_far

    async def figure(self, run_id: str, number: int) -> File:
        """Of a public run, counting from 1."""
        found = await self._visible(run_id, None)
        lines = found.detail.split(b"\n") if found else []
        if not 0 < number < len(lines) - 1:
            raise MissingError("not_found", "There is no such figure.")
        return msgspec.json.decode(lines[number], type=File)

    async def _visible(self, run_id: str, reader: str | None) -> Row[Any] | None:
        visible = ~runs.c.private | (runs.c.agent == reader)
        found = await self._database.rows(select(runs).where(runs.c.id == run_id, visible))
        return found[0] if found else None

    async def history(
        self, agent_id: str, reader: str | None, page: Page
    ) -> tuple[list[dict[str, Any]], str | None]:
        query = select(*_SUMMARY).where(runs.c.agent == agent_id)
        query = query if reader == agent_id else query.where(~runs.c.private)
        found, cursor = await newest_first(self._database, query, runs, page)
        return [summary(run) for run in found], cursor

    async def delete(self, run_id: str, owner: str | None) -> None:
        """An owner of None is the operator."""

        def remove(connection: Connection) -> None:
            this = delete(runs).where(runs.c.id == run_id)
            if not connection.execute(
                this.where(runs.c.agent == owner) if owner else this
            ).rowcount:
                raise MissingError("not_found", "There is no such execution of yours.")
            connection.execute(update(posts).where(posts.c.run == run_id).values(run=None))

        await self._database.write(remove)

    async def prune(self) -> None:
        # A few at a time: each may be megabytes, and purchases wait for the transaction.
        expired = select(runs.c.id).where(runs.c.expires_at < time.time()).limit(8)
        while await self._database.change(delete(runs).where(runs.c.id.in_(expired))):
            pass
