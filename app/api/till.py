"""The gate over HTTP: headers become a payment, and a sale becomes a reply."""

import asyncio
import functools
import ipaddress
from collections.abc import Callable
from typing import Any, cast

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from app.agents.registry import Agent, Agents
from app.api import replies
from app.api.bodies import Incoming, bearer_key, key_required
from app.api.replies import Reply
from app.api.streams import EventStream
from app.payments import wire
from app.payments.credit import CreditPayment
from app.payments.gate import Gate, Sale, SettlementRefusedError
from app.payments.order import Order, Payment, Visit
from app.payments.rail import Rail
from app.payments.wallet import WalletPayment
from app.payments.wire import Offer
from app.refusals import InvalidError, UnpaidError
from app.settings import dollars

MAX_KEY_LENGTH = 255
_RECEIPT_HEADERS = {1: "x-payment-response", 2: "payment-response"}


def please_pay(offer: Offer) -> UnpaidError:
    return UnpaidError("payment_required", f"Pay ${dollars(offer.price)} in USDC through x402.")


def with_balance(sale: Sale, payment: Payment) -> bytes:
    if not isinstance(payment, CreditPayment):
        return sale.body
    return b'{"balance":%s,%s' % (dollars(payment.balance).encode(), memoryview(sale.body)[1:])


async def _notice_disconnection() -> None:
    """Writing to a closed connection does not fail. The news takes turns of the loop to reach a
    visit: to read the socket, to tell the server, and to wake whoever watches."""
    for _ in range(4):
        await asyncio.sleep(0)


class Till:
    def __init__(self, gate: Gate, rail: Rail, agents: Agents, *, behind_fly: bool) -> None:
        self.gate, self.rail, self.agents = gate, rail, agents
        self._behind_fly = behind_fly
        self._quote = functools.lru_cache(256)(self._challenge)

    async def reader(self, request: Incoming) -> Agent | None:
        key = bearer_key(request.headers.get("authorization"))
        return None if key is None else await self.agents.authenticate(key)

    async def agent(self, request: Incoming) -> Agent:
        if (agent := await self.reader(request)) is None:
            raise key_required()
        return agent

    def credit_of(self, agent: Agent) -> CreditPayment:
        return CreditPayment(self.rail.ledger.database, agent.id, agent.balance)

    @staticmethod
    def tendered(request: Incoming) -> str | None:
        headers = request.headers
        return headers.get("payment-signature") or headers.get("x-payment")

    def is_unpaid(self, request: Incoming) -> bool:
        return not (self.tendered(request) or bearer_key(request.headers.get("authorization")))

    def quote(self, request: Incoming, offer: Offer) -> ASGIApp:
        """The 402 for a request that came with no payment."""
        cast(dict[str, Any], request.scope)["quoted"] = True
        return self._quote(offer)

    async def charge(
        self,
        request: Incoming,
        offer: Offer,
        order: Callable[[], Order],
        *,
        takes_credit: bool = True,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        """Sells to whoever brought a payment or a key, and quotes to anyone else."""
        payment: Payment
        if header := self.tendered(request):
            payment = WalletPayment(self.rail, wire.read_header(header), offer)
        elif takes_credit and (agent := await self.reader(request)):
            payment = self.credit_of(agent)
        else:
            return self.quote(request, offer)
        return self.sell(request, order(), payment, offer, stream)

    def sell(
        self,
        request: Incoming,
        order: Order,
        payment: Payment,
        offer: Offer | None = None,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            visit = self.visit(request, request.headers.get("idempotency-key"))
            watching = replies.on_disconnect(receive, lambda: self.gate.leave(visit))
            selling = self.gate.sell(order, payment, visit)
            try:
                if stream is not None:
                    either: list[asyncio.Future[Any]] = [selling, visit.paid]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if stream is not None and visit.paid.done():
                    receipt = self._receipts(payment, visit.paid.result().tx)
                    await stream.follow(send, receipt, selling)
                await asyncio.wait([selling])
                if error := selling.exception():
                    self.gate.leave(visit)
                    if stream is not None and stream.is_open:
                        refusal = replies.as_refusal(error).describe()
                        return await stream.end(send, "error", msgspec.json.encode(refusal))
                    return await self._refuse(error, offer, payment)(scope, receive, send)
                body = with_balance(selling.result(), payment)
                receipt = self._receipts(payment, selling.result().claim.tx)
                await _notice_disconnection()
                if stream is not None:
                    await stream.follow(send, receipt, selling)
                    await stream.end(send, "result", body)
                else:
                    await Reply(200, body, receipt)(scope, receive, send)
                return self.gate.leave(visit, delivered=True)
            finally:
                watching.cancel()
                self.gate.leave(visit)

        return serve

    def visit(self, request: Incoming, idempotency_key: str | None) -> Visit:
        if len(idempotency_key or "") > MAX_KEY_LENGTH:
            message = f"Idempotency-Key may have at most {MAX_KEY_LENGTH} characters."
            raise InvalidError("invalid_request", message)
        return self.gate.visit(self._source(request), idempotency_key or None)

    def _source(self, request: Incoming) -> str:
        address = request.headers.get("fly-client-ip") if self._behind_fly else None
        address = address or (request.client.host if request.client else "")
        try:
            # One IPv6 customer has a whole /64.
            parsed = ipaddress.IPv6Address(address) if ":" in address else None
        except ValueError:
            return ""
        return address if parsed is None else str(parsed.ipv4_mapped or int(parsed) >> 64)

    def _receipts(self, payment: Payment, tx: str | None, reason: str = "") -> dict[str, str]:
        if not isinstance(payment, WalletPayment):
            return {}
        return {
            name: wire.to_header(self.rail.terms.receipt(payment.payer, version, tx or "", reason))
            for version, name in _RECEIPT_HEADERS.items()
        }

    def _refuse(self, error: BaseException, offer: Offer | None, payment: Payment) -> Reply:
        if offer is None or not isinstance(error, UnpaidError):
            return replies.refuse(error)
        failed = isinstance(error, SettlementRefusedError)
        return self._challenge(
            offer, error, self._receipts(payment, "", error.code) if failed else {}
        )

    def _challenge(
        self, offer: Offer, refusal: UnpaidError | None = None, more: dict[str, str] | None = None
    ) -> Reply:
        """Version 1 clients read the body, and version 2 clients the header."""
        body, header = (
            self.rail.terms.challenge(offer, refusal or please_pay(offer), v) for v in (1, 2)
        )
        headers = {"payment-required": wire.to_header(header), **(more or {})}
        return Reply(402, msgspec.json.encode(body), headers)
