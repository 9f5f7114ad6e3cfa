"""One call of the tool: arguments become an order, and a sale becomes a result."""

import asyncio
from typing import Any

import msgspec

from app.concurrency import in_thread_if
from app.errors import ApiError, InvalidError, UnpaidError
from app.executions.engine import Engine
from app.executions.orders import RunOrder, prepare
from app.executions.request import validate
from app.http import replies
from app.http.bodies import Incoming
from app.http.checkout import Checkout
from app.http.paywall import Paywall, answer_body, is_unpaid, please_pay
from app.http.spool import LARGE
from app.payments.payment import Payment
from app.payments.purchase import Sale
from app.x402.offer import Offer

PAYMENT, RECEIPT = "x402/payment", "x402/payment-response"
# Most clients set their headers once for all calls, so a call can carry its own key.
IDEMPOTENCY = "tollbox/idempotency-key"
# How each kind of file begins in base64. A model's API refuses an image that is not one.
_IMAGES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif"}

Result = dict[str, Any]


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
        run = await validate(request, self._arguments)
        self._offer = offer = self._offers[run.tier.name]
        if not is_buyer:
            raise please_pay(offer)
        if not isinstance(key := meta.get(IDEMPOTENCY), str | None):
            raise InvalidError("invalid_request", f"{IDEMPOTENCY} must be a string.")
        order = await prepare(engine, request, run, lambda it: RunOrder(engine, it, offer.price))
        payment = await self._paywall.payment(request, offer, payload)
        assert payment is not None
        return self._paywall.checkout(request, order, payment, _as_result, key)

    def _failure(self, error: ApiError) -> Result:
        if isinstance(error, UnpaidError):
            facts = self._paywall.challenge(self._offer, error, 2)
            content = [_text(facts), {"type": "text", "text": error.message}]
        else:
            facts = error.describe() | (
                {"retryAfter": error.retry_after} if error.retry_after else {}
            )
            content = [_text(facts)]
        return {"isError": True, "structuredContent": facts, "content": content}


async def _as_result(sale: Sale, payment: Payment) -> Result:
    return await in_thread_if(
        len(sale.body) > LARGE, lambda: _present(msgspec.json.decode(answer_body(sale, payment)))
    )


def _text(facts: Result) -> Result:
    return {"type": "text", "text": msgspec.json.encode(facts).decode()}


def _image_type(file: dict[str, str]) -> str | None:
    kinds = (kind for start, kind in _IMAGES.items() if file["content"].startswith(start))
    return next(kinds, None) if file["encoding"] == "base64" else None


def _present(run: Result) -> Result:
    """Never an error: clients search an error's text for terms, which a program could print."""
    images = [file for file in run["files"] if _image_type(file)]
    run["files"] = [file for file in run["files"] if not _image_type(file)]
    run["images"] = [file["path"] for file in images]
    # The text is what a model reads, and `output` already holds both streams.
    brief = {name: value for name, value in run.items() if name not in ("stdout", "stderr")}
    shown = [{"type": "image", "data": f["content"], "mimeType": _image_type(f)} for f in images]
    return {"isError": False, "structuredContent": run, "content": [_text(brief), *shown]}
