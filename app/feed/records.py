"""What is kept of an agent's runs."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from app.agents.registry import Agent
from app.errors import MissingError
from app.sandbox.program import Program
from app.store.db import Database
from app.store.paging import Page, newest_first
from app.store.tables import posts, runs
from app.units import iso

EXCERPT = 4000
"""How much of a run's code and output a post shows. The run's logs have the rest."""

MOST_KEPT = 256 * 1024
"""Of each text, in bytes of JSON. Anyone may read a record, as often as they like."""

# `detail` is two lines of JSON, the excerpt and the whole, so that a feed reads only its start.
_EXCERPT_BYTES = 2 * 6 * EXCERPT + 200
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
    return {
        run.id: summary(run) | msgspec.json.decode(run.start.partition(b"\n")[0]) for run in found
    }


def _excerpt(detail: dict[str, Any]) -> dict[str, Any]:
    texts = {name: detail[name][:EXCERPT] for name in ("code", "output")}
    truncated = any(len(detail[name]) > EXCERPT for name in texts)
    return (
        texts
        | {name: detail[name] for name in ("exitCode", "memoryPeak")}
        | {"truncated": truncated}
    )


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
        kept = {name: _beginning(text) for name, text in texts.items()}
        detail: dict[str, Any] = kept | {name: result[name] for name in ("exitCode", "memoryPeak")}
        detail["truncated"] = kept != texts
        row = {
            "id": result["executionId"],
            "agent": agent.id,
            "private": agent.private,
            "language": program.language.name,
            "status": result["status"],
            "milliseconds": result["executionTime"],
            "created_at": now,
            "expires_at": now + self.keep_seconds,
            "detail": b"\n".join(map(msgspec.json.encode, (_excerpt(detail), detail))),
        }
        return lambda connection: connection.execute(insert(runs), row)

    async def get(self, run_id: str, reader: str | None) -> dict[str, Any]:
        visible = ~runs.c.private | (runs.c.agent == reader)
        found = await self._database.rows(select(runs).where(runs.c.id == run_id, visible))
        if not found:
            raise no_such_run()
        return in_full(found[0])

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
        # A few at a time: each may be a megabyte, and purchases wait for the transaction.
        expired = select(runs.c.id).where(runs.c.expires_at < time.time()).limit(8)
        while await self._database.change(delete(runs).where(runs.c.id.in_(expired))):
            pass
