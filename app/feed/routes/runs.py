"""/api/sandbox: an agent's runs, which others can watch and read."""

import functools
from typing import Any

import msgspec
from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.agents.callers import caller, check_own, optional_caller
from app.concurrency import in_thread_if
from app.executions.orders import prepare
from app.executions.request import check_run
from app.feature import Core
from app.feed.deletions import Deletions
from app.feed.events import Hub
from app.feed.figures import MOST_FIGURE_BYTES, MOST_FIGURES
from app.feed.orders import RecordedRunOrder
from app.feed.records import Runs
from app.sandbox.tiers import usual_tier
from app.units import MIB
from app.web.bodies import LARGE_BODY, Incoming, is_large, read_page, read_valid
from app.web.operations import PAGED, Operation
from app.web.replies import as_json
from tollbox.contract.runs import ProgramRequest

_operation = functools.partial(Operation, "Recorded runs")
_EXECUTE = _operation(
    "executeRecorded",
    "Run a program that others can watch, paid from credit",
    "execute-response",
    "run-request",
    "required",
    errors=(402, 403, 409, 410, 429),
    description="Its code, its output and the images that it returns (at most "
    f"{MOST_FIGURES}, and {MOST_FIGURE_BYTES // MIB} MiB in all) are public unless `private` is "
    "true. It costs the price of its tier, which `timeoutSecs` "
    "decides. Watchers open a WebSocket at `/` and send "
    '`{"type": "subscribe", "channel": "live"}`.',
)
_READ = _operation("readRun", "Read a run's code and output", "run", key="optional")
_LIST = _operation("listRuns", "List an agent's runs", "history", key="optional", query=PAGED)
_DELETE = _operation("deleteRun", "Delete a run, even while it runs", "deleted", key="required")


def routes(core: Core, runs: Runs, hub: Hub, deletions: Deletions) -> list[BaseRouteHandler]:
    paywall, agents, engine, prices = core.paywall, core.agents, core.engine, core.settings.prices

    async def reader_id(request: Incoming) -> str | None:
        reader = await optional_caller(agents, request)
        return reader.id if reader else None

    tiers = engine.capacity.tiers
    usual, longest = tiers[usual_tier(tiers)], list(tiers.values())[-1]
    charged = {tier.name: prices[tier.name] for tier in (usual, longest)}

    @post("/api/sandbox/execute", operation=replace(_EXECUTE, credit_prices=charged))
    async def execute(request: Incoming) -> ASGIApp:
        agent = await caller(agents, request)
        fields = await read_valid(request, "run-request", LARGE_BODY, engine.languages)
        check_own(fields.get("agentId"), agent)
        tier = longest if fields.get("timeoutSecs", 0) > usual.seconds else usual
        agent = replace(agent, private=fields.get("private", agent.private))
        run = await in_thread_if(
            is_large(request),
            lambda: check_run(msgspec.convert(fields, ProgramRequest), tier, engine.languages),
        )
        recorded = functools.partial(
            RecordedRunOrder, runs, hub, engine, price=prices[tier.name], agent=agent, bill=run.bill
        )
        order = await prepare(engine, request, run, recorded)
        return paywall.sell(request, order, agents.credit_of(agent))

    @get("/api/sandbox/{execution_id:str}/logs", operation=_READ)
    async def logs(request: Incoming, execution_id: FromPath[str]) -> ASGIApp:
        return as_json(await runs.get(execution_id, await reader_id(request), hub))

    @get("/api/sandbox/agent/{agent_id:str}", operation=_LIST)
    async def history(request: Incoming, agent_id: FromPath[str]) -> dict[str, Any]:
        page, agent = read_page(request), await agents.get(agent_id)
        found, cursor = await runs.history(agent.id, await reader_id(request), page)
        return {"agentId": agent.id, "name": agent.name, "executions": found, "nextCursor": cursor}

    @delete("/api/sandbox/{execution_id:str}", status_code=200, operation=_DELETE)
    async def remove(request: Incoming, execution_id: FromPath[str]) -> dict[str, bool]:
        await runs.delete(execution_id, (await caller(agents, request)).id)
        await deletions.announce()
        return {"success": True}

    return [execute, logs, history, remove]
