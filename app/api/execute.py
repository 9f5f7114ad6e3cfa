"""POST /api/execute: the paid call."""

from litestar import get, post
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.api import contract
from app.api.bodies import LARGE_BODY, Incoming, read_object
from app.api.offers import Offers
from app.api.replies import refuse
from app.api.streams import EventStream
from app.api.till import Till
from app.executions.engine import Engine
from app.executions.orders import RunOrder
from app.executions.request import read_program
from app.refusals import UnavailableError
from app.sandbox.tiers import TIERS

_OVERRUN = refuse(UnavailableError("busy", "The queue is full. This request charged nothing."))


def routes(till: Till, engine: Engine, offers: Offers) -> list[BaseRouteHandler]:
    listed = next(iter(offers.run.values()))

    @get("/api/execute")
    async def quote(request: Incoming) -> ASGIApp:
        return till.quote(request, listed)

    @post("/api/execute")
    async def execute(request: Incoming) -> ASGIApp:
        fields = await read_object(request, LARGE_BODY)
        if fields is None and till.is_unpaid(request):
            return till.quote(request, listed)
        fields = contract.check("execute-request", fields or {})
        program = read_program(fields, TIERS[fields["tier"]])
        offer, stream = offers.run[program.tier.name], EventStream.if_asked(request)
        # Under overload, even a look at the ledger for each refusal would slow the paid calls.
        if engine.capacity.is_overrun and not till.is_unpaid(request):
            return _OVERRUN

        def order() -> RunOrder:
            return RunOrder(engine, program, offer.price, watcher=stream.hear if stream else None)

        return await till.charge(request, offer, order, stream=stream)

    return [quote, execute]
