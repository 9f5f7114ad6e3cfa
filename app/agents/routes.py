"""/api/agents: keys and their credit."""

import functools
from typing import Any

from litestar import get, patch, post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.accounting.refunds import Refunds
from app.agents import money
from app.agents.callers import caller, callers_key
from app.agents.money import TOPIC
from app.agents.orders import Registration, TopUp
from app.agents.registry import Agents
from app.errors import InvalidError
from app.http import contract
from app.http.bazaar import bazaar
from app.http.bodies import (
    Incoming,
    checked,
    ignored,
    read_dollars,
    read_object,
    read_valid,
)
from app.http.filters import is_blank
from app.http.operations import Operation, quoting
from app.http.paywall import Paywall, idempotency_key, is_unpaid, not_metered, payment_header
from app.units import atomic
from app.x402.offer import Offer

# The most that every stock client pays without being told that it may.
DEFAULT_AMOUNT = atomic("0.10")
_RULE = contract.schema("topup-request")["properties"]["amount"]
_LEAST, _MOST = atomic(_RULE["minimum"]), atomic(_RULE["maximum"])

_own = functools.partial(Operation, TOPIC, response="agent", key="required")
_REGISTER = Operation(
    TOPIC,
    "register",
    "Buy an API key with credit on it",
    "agent",
    "register-request",
    prices=(_LEAST, _MOST),
    description="Credit pays for calls without waiting for the chain. If the answer is lost, "
    "send the same request with a new payment from the same wallet.",
)
_TOP_UP = _own("topUp", "Add credit to your key", request="topup-request", prices=(_LEAST, _MOST))
_ROTATE = _own("rotateKey", "Replace your key", idempotent=True)
_UPDATE = _own(
    "updateAgent",
    "Set your key's defaults and its daily limit",
    request="agent-update-request",
)


def _options(fields: dict[str, Any], *, can_meter: bool) -> dict[str, Any]:
    """Those of a key's options that a request gives, but for `private`."""
    if fields.get("metered") and not can_meter:
        raise not_metered()
    given = {"metered": fields.get("metered"), "daily_limit": read_dollars(fields, "dailyLimit")}
    return {name: value for name, value in given.items() if value is not None}


def _amount(fields: dict[str, Any]) -> int:
    amount = read_dollars(fields, "amount") or DEFAULT_AMOUNT
    if not _LEAST <= amount <= _MOST:
        bounds = f"from {_RULE['minimum']} to {_RULE['maximum']}"
        raise InvalidError("invalid_request", f"amount must be {bounds} dollars.")
    return amount


def key_offer(url: str, amount: int) -> Offer:
    about = bazaar("register-request", "agent")
    return Offer(f"{url}/api/agents", "An API key with prepaid credit.", amount, about)


def top_up_offer(url: str, amount: int) -> Offer:
    about = bazaar("topup-request", "agent")
    return Offer(f"{url}/api/agents/topup", "Credit for an API key.", amount, about)


def routes(
    paywall: Paywall, agents: Agents, refunds: Refunds, url: str, *, can_meter: bool
) -> list[BaseRouteHandler]:
    @post("/api/agents", operation=_REGISTER)
    async def register(request: Incoming) -> ASGIApp:
        fields = await read_object(request)
        if fields is None and not payment_header(request):
            return paywall.quote(request, key_offer(url, DEFAULT_AMOUNT))
        fields = checked(request, "register-request", fields or {})
        if is_blank(fields["name"]):
            raise InvalidError("invalid_request", "name must have a visible character.")
        amount, options = _amount(fields), _options(fields, can_meter=can_meter)
        private = fields.get("private", False)
        order = Registration(agents, fields["name"], amount, private=private, **options)
        return await paywall.charge(request, key_offer(url, amount), order, takes_credit=False)

    @get("/api/agents", operation=quoting(TOPIC, "quoteKey", "a key"))
    async def quote(request: Incoming) -> ASGIApp:
        return paywall.quote(request, key_offer(url, DEFAULT_AMOUNT))

    @post("/api/agents/topup", operation=_TOP_UP)
    async def top_up(request: Incoming) -> ASGIApp:
        amount = _amount(await read_valid(request, "topup-request"))
        if is_unpaid(request):  # As from a catalog. A payment without a key is refused, uncharged.
            return paywall.quote(request, top_up_offer(url, amount))
        if (agent := await caller(agents, request)).is_free:
            raise InvalidError("invalid_request", "This key is never charged, and needs no credit.")
        order = TopUp(agents, agent.id, amount)
        return await paywall.charge(request, top_up_offer(url, amount), order, takes_credit=False)

    @get("/api/agents/me", operation=_own("readAgent", "Read your balance"))
    async def me(request: Incoming) -> dict[str, Any]:
        return (await caller(agents, request)).describe()

    @patch("/api/agents/me", operation=_UPDATE)
    async def update(request: Incoming) -> dict[str, Any]:
        agent = await caller(agents, request)
        fields = await read_object(request) or {}
        options = {"daily_limit": None} if fields.get("dailyLimit", 0) is None else {}
        checked(request, "agent-update-request", fields)
        options |= _options(fields, can_meter=can_meter)
        options |= {"private": fields["private"]} if "private" in fields else {}
        if not options:
            message = "private is required, unless you send metered or dailyLimit."
            raise InvalidError("invalid_request", message)
        await agents.change(agent.id, **options)
        return (await agents.get(agent.id)).describe() | ignored(request)

    @post("/api/agents/rotate", status_code=200, operation=_ROTATE)
    async def rotate(request: Incoming) -> dict[str, Any]:
        agent, key = await agents.rotate(callers_key(request), idempotency_key(request))
        return agent.describe() | {"apiKey": key}

    return [register, quote, top_up, me, update, rotate, *money.routes(agents, refunds, url)]
