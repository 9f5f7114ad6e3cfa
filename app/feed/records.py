"""What is kept of an agent's runs."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, Row, delete, func, insert, select, update

from app.agents.registry import Agent
from app.feed import figures
from app.feed.deletions import is_deleted, note_deleted
from app.feed.endings import ENDING, cut
from app.feed.events import Hub
from app.sandbox.program import Program
from app.store import budget
from app.store.db import Database
from app.store.paging import Page, newest_first
from app.store.pruning import lock_for_removal, remove_expired
from app.store.tables import claims, deletions, posts, runs
from app.units import iso
from app.web.frame.filters import screen
from tollbox.contract.errors import MissingError
from tollbox.contract.feed import RecordedRun, RunDetail
from tollbox.contract.runs import ExecuteResult, File

PRODUCT = "recorded_run"

_MOST_REDRAWN = 2**20
EXCERPT = 4000
"""How much of the beginning of a run's code and output a post shows."""

MOST_KEPT = 256 * 1024
"""Of each text's beginning, in bytes of JSON. Anyone may read a record, as often as they like."""

# `detail` is lines of JSON: the excerpt, each figure, and the whole. A feed reads only its start.
_EXCERPT_BYTES = 2 * 6 * (EXCERPT + ENDING) + 2000
_SIZE = func.length(runs.c.detail).label("size")
_SUMMARY = [column for column in runs.c if column.name != "detail"]


def _describe(run: Row[Any], detail: RunDetail) -> RecordedRun:
    return RecordedRun(
        execution_id=run.id,
        agent_id=run.agent,
        language=run.language,
        status=run.status,
        private=run.private,
        created_at=iso(run.created_at),
        success=run.status == "ok",
        execution_time=run.milliseconds,
        **asdict(detail),
    )


def _whole(run: Row[Any]) -> RunDetail:
    return msgspec.json.decode(run.detail.rpartition(b"\n")[2], type=RunDetail)


def excerpts(connection: Connection, run_ids: Collection[str]) -> dict[str, RecordedRun]:
    start = func.substr(runs.c.detail, 1, _EXCERPT_BYTES).label("start")
    query = select(*_SUMMARY, start).where(runs.c.id.in_(run_ids))
    found: Iterable[Any] = connection.execute(query).all()
    return {run.id: _describe(run, _stored_excerpt(connection, run)) for run in found}


def _stored_excerpt(connection: Connection, run: Row[Any]) -> RunDetail:
    excerpt = msgspec.json.decode(run.start.partition(b"\n")[0], type=RunDetail)
    # Release 0.1.0 stored excerpts without their endings, which the whole may still have.
    if excerpt.truncated and not excerpt.endings:
        row = connection.execute(select(runs).where(runs.c.id == run.id)).first()
        if row is not None and not (whole := _whole(row)).truncated:
            return _excerpt(excerpt, whole.code or "", whole.output or "")
    return excerpt


def _excerpt(detail: RunDetail, code: str, output: str) -> RunDetail:
    if EXCERPT < len(output) < _MOST_REDRAWN and "\r" in output:
        output = screen(output)  # Or it would hold a progress bar's first states.
    texts = {"code": code, "output": output}
    return cut(detail, texts, {name: text[:EXCERPT] for name, text in texts.items()})


def _beginning(text: str) -> str:
    text = text[:MOST_KEPT]
    while (size := len(msgspec.json.encode(text)) - 2) > MOST_KEPT:
        text = text[: len(text) * MOST_KEPT // size]
    return text


def no_such_run() -> MissingError:
    return MissingError("not_found", "There is no such execution, or it is private.")


class Runs:
    def __init__(self, database: Database, keep_seconds: float) -> None:
        self._database, self._keep_seconds = database, keep_seconds

    def recorder(
        self, agent: Agent, program: Program, result: ExecuteResult
    ) -> Callable[[Connection], object]:
        now = time.time()
        texts = {"code": program.code} | {
            name: getattr(result, name) for name in ("output", "stdout", "stderr")
        }
        images = figures.chosen(result.files, private=agent.private)
        facts = RunDetail(
            exit_code=result.exit_code,
            memory_peak=result.memory_peak,
            figures=figures.paths(result.execution_id, images),
            other_files=len(result.files) + len(result.omitted_files) - len(images),
        )
        whole = cut(facts, texts, {name: _beginning(text) for name, text in texts.items()})
        lines = (_excerpt(facts, program.code, result.output), *images, whole)
        run_id, detail = result.execution_id, b"\n".join(map(msgspec.json.encode, lines))
        row = {
            "id": run_id,
            "agent": agent.id,
            "private": agent.private,
            "language": program.language.name,
            "status": result.status,
            "milliseconds": result.execution_time,
            "created_at": now,
            "expires_at": now + self._keep_seconds,
            "detail": detail,
        }

        def record(connection: Connection) -> None:
            was_deleted = update(deletions).where(deletions.c.id == run_id)
            if connection.execute(was_deleted.values(private=agent.private)).rowcount:
                return
            # A result that was evicted before it was collected is made again.
            if connection.scalar(select(runs.c.id).where(runs.c.id == run_id)) is None:
                connection.execute(insert(runs), row)
                budget.count(connection, budget.RECORDS, agent.id, len(detail))

        return record

    async def get(self, run_id: str, reader: str | None, hub: Hub) -> RecordedRun:
        """Also a run that is still going."""
        # Read in this order, a run that ends in between is found by one or the other.
        so_far = hub.so_far(run_id, reader)
        if found := await self._visible(run_id, reader):
            return _describe(found, _whole(found))
        if so_far is None or await self._database.read(lambda db: is_deleted(db, run_id)):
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
    ) -> tuple[list[RecordedRun], str | None]:
        query = select(*_SUMMARY).where(runs.c.agent == agent_id)
        query = query if reader == agent_id else query.where(~runs.c.private)
        found, cursor = await newest_first(self._database, query, runs, page)
        return [_describe(run, RunDetail()) for run in found], cursor

    async def delete(self, run_id: str, owner: str | None) -> None:
        """Also one that is going, or left no record. An owner of None is the operator."""

        def remove(connection: Connection) -> None:
            lock_for_removal(connection)
            bought = select(claims.c.payer).where(
                claims.c.id == run_id.removeprefix("exec_"), claims.c.product == PRODUCT
            )
            # The transaction that writes the record holds this lock too.
            buyer = connection.scalar(bought.with_for_update())
            this = runs.c.id == run_id
            run = connection.execute(select(*_SUMMARY, _SIZE).where(this)).first()
            agent = run.agent if run else run_id.startswith("exec_") and buyer
            if not agent or owner not in (None, agent) or is_deleted(connection, run_id):
                raise MissingError("not_found", "There is no such execution of yours.")
            note_deleted(connection, run_id, agent, private=bool(run and run.private))
            if run is not None:
                connection.execute(delete(runs).where(this))
                connection.execute(update(posts).where(posts.c.run == run_id).values(run=None))
                kind = budget.LASTING if run.expires_at is None else budget.RECORDS
                budget.count(connection, kind, agent, -run.size)

        await self._database.write(remove)

    def keep(self, connection: Connection, run_id: str, *, for_good: bool) -> None:
        """A run is kept for good while a post shows it. Needs `lock_for_removal`."""
        is_lasting = runs.c.expires_at.is_(None)
        this = (runs.c.id == run_id) & (~is_lasting if for_good else is_lasting)
        if run := connection.execute(select(runs.c.agent, _SIZE).where(this)).first():
            expiry = None if for_good else runs.c.created_at + self._keep_seconds
            connection.execute(update(runs).where(this).values(expires_at=expiry))
            moved = run.size if for_good else -run.size
            budget.count(connection, budget.RECORDS, run.agent, -moved)
            budget.count(connection, budget.LASTING, run.agent, moved)

    async def prune(self) -> None:
        await remove_expired(self._database, runs)
