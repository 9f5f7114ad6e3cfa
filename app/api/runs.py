"""/api/sandbox: an agent's runs, which others can watch and read."""

from typing import Any

import msgspec
from litestar import delete, get, post
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp

from app.api.agents import check_own
from app.api.bodies import LARGE_BODY, Incoming, read_page, read_valid
from app.api.replies import as_json
from app.api.till import Till
from app.executions.engine import Engine
from app.executions.events import Hub
from app.executions.orders import RecordedRunOrder
from app.executions.records import Runs
from app.executions.request import read_program
from app.refusals import MissingError
from app.sandbox.tiers import TIERS
from app.settings import Prices

_USUAL, _LONGER = TIERS["standard"], TIERS["premium"]


def routes(
    till: Till, engine: Engine, runs: Runs, hub: Hub, prices: Prices
) -> list[BaseRouteHandler]:
    async def reader_id(request: Incoming) -> str | None:
        reader = await till.reader(request)
        return reader.id if reader else None

    @post("/api/sandbox/execute")
    async def execute(request: Incoming) -> ASGIApp:
        agent = await till.agent(request)
        fields = await read_valid(request, "run-request", LARGE_BODY)
        check_own(fields, agent)
        tier = _LONGER if fields.get("timeoutSecs", 0) > _USUAL.seconds else _USUAL
        agent = msgspec.structs.replace(agent, private=fields.get("private", agent.private))
        program = read_program(fields, tier)
        order = RecordedRunOrder(runs, hub, engine, program, prices[tier.name], agent)
        return till.sell(request, order, till.credit_of(agent))

    @get("/api/sandbox/{execution_id:str}/logs")
    async def logs(request: Incoming, execution_id: FromPath[str]) -> ASGIApp:
        reader = await reader_id(request)
        # Read in this order, a run that ends in between is found by one or the other.
        so_far = hub.so_far(execution_id, reader)
        try:
            return as_json(await runs.get(execution_id, reader))
        except MissingError:
            if so_far is None:
                raise
            return as_json(so_far)

    @get("/api/sandbox/agent/{agent_id:str}")
    async def history(request: Incoming, agent_id: FromPath[str]) -> dict[str, Any]:
        page, agent = read_page(request), await till.agents.get(agent_id)
        found, cursor = await runs.history(agent.id, await reader_id(request), page)
        return {"agentId": agent.id, "name": agent.name, "executions": found, "nextCursor": cursor}

    @delete("/api/sandbox/{execution_id:str}", status_code=200)
    async def remove(request: Incoming, execution_id: FromPath[str]) -> dict[str, bool]:
        await runs.delete(execution_id, (await till.agent(request)).id)
        return {"success": True}

    return [execute, logs, history, remove]
