"""/api/agents: keys and their credit."""

from typing import Any

from litestar import get, patch, post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.agents.orders import Registration, TopUp
from app.agents.registry import Agent
from app.api import contract
from app.api.bodies import Incoming, read_object, read_valid
from app.api.offers import Offers
from app.api.till import Till
from app.refusals import ForbiddenError, InvalidError
from app.settings import atomic

# The most that every stock client pays without being told that it may.
DEFAULT_AMOUNT = atomic("0.10")


def check_own(fields: dict[str, Any], agent: Agent) -> None:
    if fields.get("agentId", agent.id) != agent.id:
        raise ForbiddenError("wrong_agent", f"agentId must be this key's own, {agent.id}.")


def _amount(fields: dict[str, Any]) -> int:
    rule = contract.schema("topup-request")["properties"]["amount"]
    try:
        amount = atomic(fields["amount"]) if "amount" in fields else DEFAULT_AMOUNT
    except ValueError as error:
        raise InvalidError("invalid_request", f"amount must be {error}.") from None
    if not atomic(rule["minimum"]) <= amount <= atomic(rule["maximum"]):
        bounds = f"from {rule['minimum']} to {rule['maximum']}"
        raise InvalidError("invalid_request", f"amount must be {bounds} dollars.")
    return amount


def routes(till: Till, offers: Offers) -> list[BaseRouteHandler]:
    agents = till.agents

    @get("/api/agents")
    async def quote(request: Incoming) -> ASGIApp:
        return till.quote(request, offers.key(DEFAULT_AMOUNT))

    @post("/api/agents")
    async def register(request: Incoming) -> ASGIApp:
        fields = await read_object(request)
        if fields is None and not till.tendered(request):
            return till.quote(request, offers.key(DEFAULT_AMOUNT))
        fields = contract.check("register-request", fields or {})
        amount = _amount(fields)
        order = Registration(agents, fields["name"], amount, private=fields.get("private", False))
        return await till.charge(request, offers.key(amount), lambda: order, takes_credit=False)

    @post("/api/agents/topup")
    async def top_up(request: Incoming) -> ASGIApp:
        amount = _amount(await read_valid(request, "topup-request"))
        order = TopUp(agents, (await till.agent(request)).id, amount)
        return await till.charge(request, offers.top_up(amount), lambda: order, takes_credit=False)

    @get("/api/agents/me")
    async def me(request: Incoming) -> dict[str, Any]:
        return (await till.agent(request)).describe()

    @patch("/api/agents/me")
    async def update(request: Incoming) -> dict[str, Any]:
        agent = await till.agent(request)
        fields = await read_valid(request, "agent-update-request")
        await agents.set_private(agent.id, fields["private"])
        return (await agents.get(agent.id)).describe()

    @post("/api/agents/rotate", status_code=200)
    async def rotate(request: Incoming) -> dict[str, Any]:
        agent = await till.agent(request)
        return agent.describe() | {"apiKey": await agents.new_key(agent.id)}

    return [quote, register, top_up, me, update, rotate]
