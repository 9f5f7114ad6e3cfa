"""/api/sandbox: an agent's runs, which others can watch and read."""

import functools

from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.agents.callers import caller, check_own
from app.agents.registry import Agent
from app.concurrency import in_thread_if
from app.executions.engine import Engine
from app.executions.request import check_run
from app.executions.run_orders import prepare
from app.feature import Core
from app.feed.figures import MOST_FIGURE_BYTES, MOST_FIGURES
from app.feed.parts import FeedParts
from app.feed.recorded_order import RecordedRunOrder
from app.sandbox.tiers import LARGE, Tier, usual_tier
from app.units import MIB
from app.web.bodies import LARGE_BODY, Incoming, is_large, read_message, read_page
from app.web.injection import Given
from app.web.operations import PAGED, Operation
from app.web.replies import as_json
from tollbox.contract.feed import Deleted, History, RecordedRun, RecordedRunRequest
from tollbox.contract.runs import ExecuteResult

_operation = functools.partial(Operation, "Recorded runs")
_EXECUTE = _operation(
    "executeRecorded",
    "Run a program that others can watch, paid from credit",
    ExecuteResult,
    RecordedRunRequest,
    "required",
    errors=(402, 403, 409, 410, 429),
    description="Its code, its output and the images that it returns (at most "
    f"{MOST_FIGURES}, and {MOST_FIGURE_BYTES // MIB} MiB in all) are public unless `private` is "
    "true. It costs the price of its tier, which `timeoutSecs` "
    "decides. Watchers open a WebSocket at `/` and send "
    '`{"type": "subscribe", "channel": "live"}`.',
)
_READ = _operation("readRun", "Read a run's code and output", RecordedRun, key="optional")
_LIST = _operation("listRuns", "List an agent's runs", History, key="optional", query=PAGED)
_DELETE = _operation("deleteRun", "Delete a run, even while it runs", Deleted, key="required")


def _usual_and_longest(engine: Engine) -> tuple[Tier, Tier]:
    tiers = engine.capacity.tiers
    return tiers[usual_tier(tiers)], [it for it in tiers.values() if it != LARGE][-1]


async def execute(request: Incoming, parts: Given[FeedParts]) -> ASGIApp:
    core, engine = parts.core, parts.core.engine
    agent = await caller(core.agents, request)
    asked = await read_message(request, RecordedRunRequest, LARGE_BODY, engine.languages)
    check_own(asked.agent_id, agent)
    usual, longest = _usual_and_longest(engine)
    tier = longest if (asked.timeout_secs or 0) > usual.seconds else usual
    if asked.private is not None:
        agent = replace(agent, private=asked.private)
    run = await in_thread_if(is_large(request), lambda: check_run(asked, tier, engine.languages))
    price = core.settings.prices[tier.name]
    recorded = functools.partial(
        RecordedRunOrder, parts.runs, parts.hub, engine, price=price, agent=agent, bill=run.bill
    )
    order = await prepare(engine, request, run, recorded)
    return core.paywall.sell(request, order, core.agents.credit_of(agent))


@get("/api/sandbox/{execution_id:str}/logs", operation=_READ)
async def logs(
    execution_id: FromPath[str], reader: Given[Agent | None], parts: Given[FeedParts]
) -> ASGIApp:
    return as_json(await parts.runs.get(execution_id, reader.id if reader else None, parts.hub))


@get("/api/sandbox/agent/{agent_id:str}", operation=_LIST)
async def history(
    request: Incoming, agent_id: FromPath[str], reader: Given[Agent | None], parts: Given[FeedParts]
) -> History:
    page, agent = read_page(request), await parts.core.agents.get(agent_id)
    found, cursor = await parts.runs.history(agent.id, reader.id if reader else None, page)
    return History(agent.id, agent.name, found, cursor)


@delete("/api/sandbox/{execution_id:str}", status_code=200, operation=_DELETE)
async def remove(
    execution_id: FromPath[str], agent: Given[Agent], parts: Given[FeedParts]
) -> Deleted:
    await parts.runs.delete(execution_id, agent.id)
    await parts.deletions.announce()
    return Deleted(success=True)


def handlers(core: Core) -> list[BaseRouteHandler]:
    charged = {it.name: core.settings.prices[it.name] for it in _usual_and_longest(core.engine)}
    priced = replace(_EXECUTE, credit_prices=charged)
    return [post("/api/sandbox/execute", operation=priced)(execute), logs, history, remove]
