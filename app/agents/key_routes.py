"""/api/agents: keys and their credit."""

import functools
from typing import Any

from litestar import Router, get, patch, post
from litestar.types import ASGIApp
from msgspec import UNSET, Struct
from msgspec.structs import replace

from app.agents.callers import caller, callers_key, provide_callers
from app.agents.credit_routes import TOPIC
from app.agents.key_orders import Registration, TopUp
from app.agents.registry import Agent, Agents
from app.web.bodies import Incoming, ignored, parsed, read_dollars, read_message, read_object
from app.web.contract.bazaar import bazaar
from app.web.frame.filters import is_blank
from app.web.injection import Given, provide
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

_own = functools.partial(Operation, TOPIC, response=Key, key="required")
_REGISTER = Operation(
    TOPIC,
    "register",
    "Buy an API key with credit on it",
    Key,
    KeyRequest,
    prices=(_LEAST, _MOST),
    description="Credit pays for calls without waiting for the chain. If the answer is lost, "
    "send the same request with a new payment from the same wallet.",
)
_TOP_UP = _own("topUp", "Add credit to your key", request=TopUpRequest, prices=(_LEAST, _MOST))
_ROTATE = _own("rotateKey", "Replace your key", idempotent=True)
_UPDATE = _own("updateAgent", "Set your key's defaults and its daily limit", request=KeyUpdate)


class KeysForSale(Struct, frozen=True):
    paywall: Paywall
    agents: Agents
    url: str
    can_meter: bool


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
    about = bazaar(KeyRequest, Key)
    return Offer(f"{url}/api/agents", "An API key with prepaid credit.", amount, about)


def top_up_offer(url: str, amount: int) -> Offer:
    about = bazaar(TopUpRequest, Key)
    return Offer(f"{url}/api/agents/topup", "Credit for an API key.", amount, about)


@post("/api/agents", operation=_REGISTER)
async def register(request: Incoming, keys: Given[KeysForSale]) -> ASGIApp:
    fields = await read_object(request)
    if fields is None and not payment_header(request):
        return keys.paywall.quote(request, key_offer(keys.url, DEFAULT_AMOUNT))
    asked = parsed(request, KeyRequest, fields or {})
    if is_blank(asked.name):
        raise InvalidError("invalid_request", "name must have a visible character.")
    amount, options = _amount(asked), _options(asked, can_meter=keys.can_meter)
    order = Registration(keys.agents, asked.name, amount, private=bool(asked.private), **options)
    offer = key_offer(keys.url, amount)
    return await keys.paywall.charge(request, offer, order, takes_credit=False)


@get("/api/agents", operation=quoting(TOPIC, "quoteKey", "a key"))
async def quote(request: Incoming, keys: Given[KeysForSale]) -> ASGIApp:
    return keys.paywall.quote(request, key_offer(keys.url, DEFAULT_AMOUNT))


@post("/api/agents/topup", operation=_TOP_UP)
async def top_up(request: Incoming, keys: Given[KeysForSale]) -> ASGIApp:
    offer = top_up_offer(keys.url, _amount(await read_message(request, TopUpRequest)))
    if is_unpaid(request):  # As from a catalog. A payment without a key is refused, uncharged.
        return keys.paywall.quote(request, offer)
    if (agent := await caller(keys.agents, request)).is_free:
        raise InvalidError("invalid_request", "This key is never charged, and needs no credit.")
    order = TopUp(keys.agents, agent.id, offer.price)
    return await keys.paywall.charge(request, offer, order, takes_credit=False)


@get("/api/agents/me", operation=_own("readAgent", "Read your balance"))
async def me(agent: Given[Agent]) -> Key:
    return agent.describe()


@patch("/api/agents/me", operation=_UPDATE)
async def update(request: Incoming, agent: Given[Agent], keys: Given[KeysForSale]) -> Key:
    asked = await read_message(request, KeyUpdate)
    options: dict[str, Any] = {"daily_limit": None} if asked.daily_limit is None else {}
    options |= _options(asked, can_meter=keys.can_meter)
    options |= {} if asked.private is None else {"private": asked.private}
    if not options:
        message = "private is required, unless you send metered or dailyLimit."
        raise InvalidError("invalid_request", message)
    await keys.agents.change(agent.id, **options)
    return replace((await keys.agents.get(agent.id)).describe(), ignored_fields=ignored(request))


@post("/api/agents/rotate", status_code=200, operation=_ROTATE)
async def rotate(request: Incoming, agents: Given[Agents]) -> Key:
    agent, key = await agents.rotate(callers_key(request), idempotency_key(request))
    return agent.describe(key)


def router(keys: KeysForSale) -> Router:
    handlers = [register, quote, top_up, me, update, rotate]
    given = provide(keys=keys) | provide_callers(keys.agents)
    return Router("/", route_handlers=handlers, dependencies=given)
