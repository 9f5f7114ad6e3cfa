"""One call of the tool: arguments become an order, and a sale becomes a result."""

import asyncio
import functools
from typing import Any

import msgspec

from app.concurrency import in_thread_if
from app.executions.engine import Engine
from app.executions.mcp.links import result_url
from app.executions.mcp.result import Result, as_text, present
from app.executions.orders import prepare_paid_call
from app.executions.request import validate
from app.payments.payment import Payment
from app.payments.purchase import Sale
from app.sandbox.tiers import usual_tier
from app.web import contract, replies
from app.web.bodies import Incoming, ignored
from app.web.checkout import Checkout
from app.web.mcp.arguments import unquoted
from app.web.paywall import Paywall, answer_body, is_unpaid, please_pay
from app.web.spool import LARGE
from app.web.tiers import check_offered
from tollbox.contract.errors import ApiError, InvalidError, UnpaidError
from tollbox.contract.money import dollars
from tollbox.contract.x402.offer import Offer

PAYMENT, RECEIPT = "x402/payment", "x402/payment-response"
# Most clients set their headers once for all calls, so a call can carry its own key.
IDEMPOTENCY = "tollbox/idempotency-key"


def _adapt(offers: dict[str, Offer], arguments: Result) -> None:
    unquoted(arguments, contract.schema("execute-request"))
    arguments["tier"] = arguments.get("tier") or usual_tier(offers)
    check_offered(arguments["tier"], offers)


class Call:
    """Whoever makes one must `leave` it."""

    def __init__(
        self,
        paywall: Paywall,
        engine: Engine,
        offers: dict[str, Offer],
        request: Incoming,
        arguments: Result,
    ) -> None:
        self._paywall, self._engine, self._offers = paywall, engine, offers
        self._request, self._arguments = request, arguments
        self._offer = next(iter(offers.values()))
        self._url = self._offer.url.removesuffix("/mcp")
        self._checkout: Checkout[Result] | None = None
        self._has_left = False

    async def answer(self, name: str, meta: dict[str, Any]) -> Result:
        try:
            self._checkout = checkout = await self._start(meta)
            if self._has_left:
                checkout.end()
            result = await asyncio.shield(checkout.answer)
        except Exception as error:
            self.leave()
            result = self._failure(replies.as_api_error(error))
        receipt = self._checkout and self._checkout.receipt(2)
        answer = result | ({"_meta": {RECEIPT: receipt}} if receipt else {})
        result.clear()  # The checkout would keep it for as long as the client reads.
        return answer

    def leave(self, *, delivered: bool = False) -> None:
        self._has_left = True
        if self._checkout:
            self._checkout.end(delivered=delivered)

    async def _start(self, meta: dict[str, Any]) -> Checkout[Result]:
        request, engine, payload = self._request, self._engine, meta.get(PAYMENT)
        is_buyer = payload is not None or not is_unpaid(request)
        if not self._arguments and not is_buyer:
            raise please_pay(self._offer)
        adapt = functools.partial(_adapt, self._offers)
        run = await validate(request, self._arguments, engine.languages, adapt)
        self._offer = offer = self._offers[run.tier.name]
        if not is_buyer:
            raise please_pay(offer)
        if not isinstance(key := meta.get(IDEMPOTENCY), str | None):
            raise InvalidError("invalid_request", f"{IDEMPOTENCY} must be a string.")
        order = await prepare_paid_call(engine, request, run, offer.price)
        payment = await self._paywall.payment(request, offer, payload)
        assert payment is not None
        return self._paywall.checkout(request, order, payment, self._as_result, key)

    async def _as_result(self, sale: Sale, payment: Payment) -> Result:
        def make() -> Result:
            run = msgspec.json.decode(answer_body(sale, payment, ignored(self._request)))
            return present(run, result_url(self._url, sale.claim.id, sale.body))

        return await in_thread_if(len(sale.body) > LARGE, make)

    def _failure(self, error: ApiError) -> Result:
        if isinstance(error, UnpaidError):
            advice = error.message
            if error.code == "payment_required":
                advice = (
                    f"A run costs ${dollars(self._offer.price)}: if this host cannot pay through "
                    f"x402, buy a key with POST {self._url}/api/agents (see {self._url}/llms.txt) "
                    "and add `Authorization: Bearer KEY` to this server's headers; or connect "
                    f"through `tollbox mcp --url {self._url}`, which pays from a wallet."
                )
            # x402 has the terms as the first text, so the sentence for a model leads them.
            facts = {"message": advice} | self._paywall.challenge(self._offer, error, 2)
            content = [as_text(facts), {"type": "text", "text": advice}]
        else:
            facts = error.describe() | (
                {"retryAfter": error.retry_after} if error.retry_after else {}
            )
            content = [as_text(facts)]
        return {"isError": True, "structuredContent": facts, "content": content}
