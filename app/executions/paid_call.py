"""POST /api/execute: the paid call."""

from litestar import Router, get, post
from litestar.types import ASGIApp
from msgspec import Struct
from msgspec.structs import replace

from app.executions.engine import Engine
from app.executions.offers import TOPIC
from app.executions.paid_request import validate
from app.executions.run_orders import prepare_paid_call
from app.web.bodies import LARGE_BODY, Incoming, read_object
from app.web.contract.offered_tiers import fill_in_tier
from app.web.injection import Given, provide
from app.web.operations import Operation, quoting
from app.web.paywall import Paywall, is_unpaid
from app.web.streams import EventStream
from tollbox.contract.runs import ExecuteRequest, ExecuteResult
from tollbox.contract.x402.offer import Offer

_EXECUTE = Operation(
    TOPIC,
    "execute",
    "Run a program in a fresh sandbox",
    ExecuteResult,
    ExecuteRequest,
    "optional",
    description="A program that fails or meets a limit is still a result, and is charged. "
    "With `Accept: text/event-stream`, `output` events come as it prints, then `result`.",
    streams=True,
)


class RunsForSale(Struct, frozen=True):
    paywall: Paywall
    engine: Engine
    offers: dict[str, Offer]
    """By tier."""
    listed: Offer
    """For a request with no body."""


async def execute(request: Incoming, runs: Given[RunsForSale]) -> ASGIApp:
    paywall, engine = runs.paywall, runs.engine
    fields = await read_object(request, LARGE_BODY)
    if fields is None and (refunded := await paywall.refund(request, runs.listed)):
        return refunded
    if fields is None and is_unpaid(request):
        return paywall.quote(request, runs.listed)
    run = await validate(
        request, fields or {}, engine.languages, lambda given: fill_in_tier(given, runs.offers)
    )
    offer = runs.offers[run.tier.name]
    if is_unpaid(request):
        return paywall.quote(request, offer)
    stream = EventStream.if_asked(request)
    watcher = stream.on_output if stream else None
    order = await prepare_paid_call(engine, request, run, offer.price, watcher)
    return await paywall.charge(request, offer, order, stream=stream)


@get("/api/execute", operation=quoting(TOPIC, "quoteExecute", "a run"))
async def quote(request: Incoming, runs: Given[RunsForSale]) -> ASGIApp:
    refunded = await runs.paywall.refund(request, runs.listed)
    return refunded or runs.paywall.quote(request, runs.listed)


def router(paywall: Paywall, engine: Engine, offers: dict[str, Offer]) -> Router:
    listed = replace(next(iter(offers.values())), takes_refund=True)
    priced = replace(_EXECUTE, prices=tuple(offer.price for offer in offers.values()))
    return Router(
        "/",
        route_handlers=[post("/api/execute", operation=priced)(execute), quote],
        dependencies=provide(runs=RunsForSale(paywall, engine, offers, listed)),
    )
