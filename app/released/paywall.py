"""The released Till and Offers, and what was built from them to sell runs and keys."""

import functools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp

from app.agents import callers
from app.agents import routes as agents_routes
from app.agents.registry import Agent, Agents
from app.executions import routes as run_routes
from app.executions.engine import Engine
from app.executions.mcp import call
from app.executions.offers import run_offers, tool_offers
from app.http import paywall
from app.http.bodies import Incoming
from app.http.streams import EventStream
from app.payments.attempt import Attempt
from app.payments.order import Order
from app.released.ledger import Ledger
from app.released.payments import CreditPayment, Gate, Payment, Rail, as_current
from app.server import wiring
from app.settings import Settings
from app.x402.offer import Offer


@asynccontextmanager
async def open_rail(settings: Settings) -> AsyncIterator[Rail]:
    async with wiring.payments(settings) as money:
        exact = money.exact
        ledger = Ledger(money.database, money.replica, settings.result_hours * 3600)
        rail = Rail(exact.terms, exact.chain, exact.settler, ledger, settings.settle_seconds)
        # As wired, they follow the settings that the released constructors do not take.
        rail.scheme, ledger.current.results = exact, money.ledger.results
        yield rail


class Till:
    """A Paywall, with the parts that released routes reached through it."""

    def __init__(self, gate: Gate, rail: Rail, agents: Agents, *, behind_fly: bool) -> None:
        self.gate, self.rail, self.agents = gate, rail, agents
        self.paywall = paywall.Paywall(
            gate.purchases, rail.scheme, agents.credit_of_key, behind_fly=behind_fly
        )

    async def reader(self, request: Incoming) -> Agent | None:
        return await callers.optional_caller(self.agents, request)

    async def agent(self, request: Incoming) -> Agent:
        return await callers.caller(self.agents, request)

    def credit_of(self, agent: Agent) -> CreditPayment:
        return CreditPayment(self.rail.ledger.database, agent.id, agent.balance)

    @staticmethod
    def tendered(request: Incoming) -> str | None:
        return paywall.payment_header(request)

    def is_unpaid(self, request: Incoming) -> bool:
        return paywall.is_unpaid(request)

    def quote(self, request: Incoming, offer: Offer) -> ASGIApp:
        return self.paywall.quote(request, offer)

    async def charge(
        self,
        request: Incoming,
        offer: Offer,
        order: Callable[[], Order],
        *,
        takes_credit: bool = True,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        """`order` is called only for a request that has a payment or a key."""
        if payment := await self.paywall.payment(request, offer, takes_credit=takes_credit):
            return self.paywall.sell(request, order(), payment, offer, stream)
        return self.quote(request, offer)

    def sell(
        self,
        request: Incoming,
        order: Order,
        payment: Payment,
        offer: Offer | None = None,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        return self.paywall.sell(request, order, as_current(payment), offer, stream)

    def visit(self, request: Incoming, idempotency_key: str | None) -> Attempt:
        return self.gate.visit(self.paywall._source(request), paywall.checked_key(idempotency_key))


class Offers:
    """Every feature's offers. Those in a dictionary are by tier."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.run, self.tool = run_offers(settings), tool_offers(settings)

    @functools.cached_property
    def workspace(self) -> Any:
        return import_module("app.workspaces.routes.buying").workspace_offers(self.settings)

    def key(self, amount: int) -> Offer:
        return agents_routes.key_offer(self.settings.url, amount)

    def top_up(self, amount: int) -> Offer:
        return agents_routes.top_up_offer(self.settings.url, amount)


class Call(call.Call):
    def __init__(
        self,
        till: Till,
        engine: Engine,
        offers: Offers,
        request: Incoming,
        arguments: dict[str, Any],
    ) -> None:
        super().__init__(till.paywall, engine, offers.tool, request, arguments)


def execute_routes(till: Till, engine: Engine, offers: Offers) -> list[BaseRouteHandler]:
    return run_routes.routes(till.paywall, engine, offers.run)


def agent_routes(till: Till, offers: Offers) -> list[BaseRouteHandler]:
    return agents_routes.routes(till.paywall, till.agents, offers.settings.url)
