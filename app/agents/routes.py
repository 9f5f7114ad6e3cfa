"""/api/agents: keys and their credit."""

import functools
from typing import Any

from litestar import get, patch, post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp
from msgspec import UNSET
from msgspec.structs import replace

from app.accounting.refunds import Refunds
from app.agents import money
from app.agents.callers import caller, callers_key
from app.agents.money import TOPIC
from app.agents.orders import Registration, TopUp
from app.agents.registry import Agents
from app.web.bazaar import bazaar
from app.web.bodies import Incoming, ignored, parsed, read_dollars, read_message, read_object
from app.web.filters import is_blank
from app.web.operations import Operation, quoting
from app.web.paywall import Paywall, idempotency_key, is_unpaid, not_metered, payment_header
from tollbox.contract.errors import InvalidError
from tollbox.contract.keys import (
    LEAST_CREDIT,
    MOST_CREDIT,
    Key,
    KeyRequest,
    KeyUpdate,
    TopUpRequest,
)
from tollbox.contract.money import atomic
from tollbox.contract.x402.offer import Offer

# The most that every stock client pays without being told that it may.
DEFAULT_AMOUNT = atomic("0.10")
_LEAST, _MOST = atomic(LEAST_CREDIT), atomic(MOST_CREDIT)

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


def _options(asked: KeyRequest | KeyUpdate, *, can_meter: bool) -> dict[str, Any]:
    """Those of a key's options that a request gives, but for `private`."""
    if asked.metered and not can_meter:
        raise not_metered()
    limit = None if asked.daily_limit is UNSET else read_dollars(asked.daily_limit, "dailyLimit")
    given = {"metered": asked.metered, "daily_limit": limit}
    return {name: value for name, value in given.items() if value is not None}


def _amount(asked: KeyRequest | TopUpRequest) -> int:
    amount = read_dollars(asked.amount, "amount") or DEFAULT_AMOUNT
    if not _LEAST <= amount <= _MOST:
        bounds = f"from {LEAST_CREDIT} to {MOST_CREDIT}"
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
        asked = parsed(request, KeyRequest, fields or {})
        if is_blank(asked.name):
            raise InvalidError("invalid_request", "name must have a visible character.")
        amount, options = _amount(asked), _options(asked, can_meter=can_meter)
        order = Registration(agents, asked.name, amount, private=bool(asked.private), **options)
        return await paywall.charge(request, key_offer(url, amount), order, takes_credit=False)

    @get("/api/agents", operation=quoting(TOPIC, "quoteKey", "a key"))
    async def quote(request: Incoming) -> ASGIApp:
        return paywall.quote(request, key_offer(url, DEFAULT_AMOUNT))

    @post("/api/agents/topup", operation=_TOP_UP)
    async def top_up(request: Incoming) -> ASGIApp:
        amount = _amount(await read_message(request, TopUpRequest))
        if is_unpaid(request):  # As from a catalog. A payment without a key is refused, uncharged.
            return paywall.quote(request, top_up_offer(url, amount))
        if (agent := await caller(agents, request)).is_free:
            raise InvalidError("invalid_request", "This key is never charged, and needs no credit.")
        order = TopUp(agents, agent.id, amount)
        return await paywall.charge(request, top_up_offer(url, amount), order, takes_credit=False)

    @get("/api/agents/me", operation=_own("readAgent", "Read your balance"))
    async def me(request: Incoming) -> Key:
        return (await caller(agents, request)).describe()

    @patch("/api/agents/me", operation=_UPDATE)
    async def update(request: Incoming) -> Key:
        agent, asked = await caller(agents, request), await read_message(request, KeyUpdate)
        options: dict[str, Any] = {"daily_limit": None} if asked.daily_limit is None else {}
        options |= _options(asked, can_meter=can_meter)
        options |= {} if asked.private is None else {"private": asked.private}
        if not options:
            message = "private is required, unless you send metered or dailyLimit."
            raise InvalidError("invalid_request", message)
        await agents.change(agent.id, **options)
        return replace((await agents.get(agent.id)).describe(), ignored_fields=ignored(request))

    @post("/api/agents/rotate", status_code=200, operation=_ROTATE)
    async def rotate(request: Incoming) -> Key:
        agent, key = await agents.rotate(callers_key(request), idempotency_key(request))
        return agent.describe(key)

    return [register, quote, top_up, me, update, rotate, *money.routes(agents, refunds, url)]
