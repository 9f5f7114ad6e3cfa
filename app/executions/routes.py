"""POST /api/execute: the paid call."""

from litestar import get, post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp
from msgspec.structs import replace

from app.executions.engine import Engine
from app.executions.offers import TOPIC
from app.executions.orders import prepare_paid_call
from app.executions.request import validate
from app.web.bodies import LARGE_BODY, Incoming, read_object
from app.web.operations import Operation, quoting
from app.web.paywall import Paywall, is_unpaid
from app.web.streams import EventStream
from app.web.tiers import check_offered
from tollbox.contract.x402.offer import Offer


def routes(paywall: Paywall, engine: Engine, offers: dict[str, Offer]) -> list[BaseRouteHandler]:
    listed = replace(next(iter(offers.values())), takes_refund=True)
    described = Operation(
        TOPIC,
        "execute",
        "Run a program in a fresh sandbox",
        "execute-response",
        "execute-request",
        "optional",
        tuple(offer.price for offer in offers.values()),
        description="A program that fails or meets a limit is still a result, and is charged. "
        "With `Accept: text/event-stream`, `output` events come as it prints, then `result`.",
        streams=True,
    )

    @post("/api/execute", operation=described)
    async def execute(request: Incoming) -> ASGIApp:
        fields = await read_object(request, LARGE_BODY)
        if fields is None and (refunded := await paywall.refund(request, listed)):
            return refunded
        if fields is None and is_unpaid(request):
            return paywall.quote(request, listed)
        check_offered((fields or {}).get("tier"), offers)
        run = await validate(request, fields or {}, engine.languages)
        offer = offers[run.tier.name]
        if is_unpaid(request):
            return paywall.quote(request, offer)
        stream = EventStream.if_asked(request)
        watcher = stream.on_output if stream else None
        order = await prepare_paid_call(engine, request, run, offer.price, watcher)
        return await paywall.charge(request, offer, order, stream=stream)

    @get("/api/execute", operation=quoting(TOPIC, "quoteExecute", "a run"))
    async def quote(request: Incoming) -> ASGIApp:
        return await paywall.refund(request, listed) or paywall.quote(request, listed)

    return [execute, quote]
