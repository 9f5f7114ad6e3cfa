"""One call of the tool: arguments become an order, and a sale becomes a result."""

import asyncio
from typing import Any

import msgspec

from app.api import contract, replies
from app.api.bodies import Incoming
from app.api.offers import Offers
from app.api.till import Till, please_pay, with_balance
from app.executions.engine import Engine
from app.executions.orders import RunOrder
from app.executions.request import read_program
from app.payments import wire
from app.payments.gate import SettlementRefusedError
from app.payments.order import Payment, Visit
from app.payments.wallet import WalletPayment
from app.refusals import InvalidError, UnpaidError
from app.sandbox.tiers import TIERS

PAYMENT, RECEIPT = "x402/payment", "x402/payment-response"
# Most clients set their headers once for all calls, so a call can carry its own key.
IDEMPOTENCY = "tollbox/idempotency-key"
# How each kind of file begins in base64. A model's API refuses an image that is not one.
_IMAGES = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif"}

Result = dict[str, Any]


class Call:
    """Whoever makes one must `leave` it."""

    def __init__(
        self, till: Till, engine: Engine, offers: Offers, request: Incoming, arguments: Result
    ) -> None:
        self._till, self._engine, self._offers = till, engine, offers
        self._request, self._arguments = request, arguments
        self._offer = next(iter(offers.tool.values()))
        self._payment: Payment | None = None
        self._visit: Visit | None = None
        self._has_left = False

    async def answer(self, name: str, meta: dict[str, Any]) -> Result:
        try:
            return await self._buy(meta)
        except Exception as error:
            self.leave()
            return self._refuse(error)

    def leave(self, *, delivered: bool = False) -> None:
        self._has_left = True
        if self._visit is not None:
            self._till.gate.leave(self._visit, delivered=delivered)

    async def _buy(self, meta: dict[str, Any]) -> Result:
        till, request, tendered = self._till, self._request, meta.get(PAYMENT)
        if not self._arguments and tendered is None and till.is_unpaid(request):
            raise please_pay(self._offer)
        fields = contract.check("execute-request", self._arguments)
        program = read_program(fields, TIERS[fields["tier"]])
        self._offer = offer = self._offers.tool[program.tier.name]
        if tendered is not None:
            self._payment = WalletPayment(till.rail, wire.read_tender(tendered), offer)
        elif agent := await till.reader(request):
            self._payment = self._till.credit_of(agent)
        else:
            raise please_pay(offer)
        key = meta.get(IDEMPOTENCY, request.headers.get("idempotency-key"))
        if not isinstance(key, str | None):
            raise InvalidError("invalid_request", f"{IDEMPOTENCY} must be a string.")
        self._visit = till.visit(request, key)
        if self._has_left:
            self.leave()
        order = RunOrder(self._engine, program, offer.price)
        sale = await asyncio.shield(till.gate.sell(order, self._payment, self._visit))
        result = _present(msgspec.json.decode(with_balance(sale, self._payment)))
        return result | self._receipt(sale.claim.tx)

    def _receipt(self, tx: str | None, reason: str = "") -> Result:
        if not isinstance(self._payment, WalletPayment):
            return {}
        receipt = self._till.rail.terms.receipt(self._payment.payer, 2, tx or "", reason)
        return {"_meta": {RECEIPT: receipt}}

    def _refuse(self, error: Exception) -> Result:
        refusal = replies.as_refusal(error)
        if not isinstance(refusal, UnpaidError):
            wait = {"retryAfter": refusal.retry_after} if refusal.retry_after else {}
            facts = refusal.describe() | wait
            return {"isError": True, "structuredContent": facts, "content": [_text(facts)]}
        challenge = self._till.rail.terms.challenge(self._offer, refusal, 2)
        content = [_text(challenge), {"type": "text", "text": refusal.message}]
        failed = isinstance(refusal, SettlementRefusedError)
        receipt = self._receipt("", refusal.code) if failed else {}
        return {"isError": True, "structuredContent": challenge, "content": content} | receipt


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
