"""Payment over HTTP: headers become a payment, and a purchase becomes a reply."""

import asyncio
import functools
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from app.concurrency import in_thread_if
from app.payments.channel.channel_refunds import refund
from app.payments.channel.scheme import ChannelError, ChannelScheme
from app.payments.channel.voucher_payment import ChannelPayment
from app.payments.exact.exact_payment import ExactPayment, ExactScheme
from app.payments.order import Order
from app.payments.payment import Payment, Receipts
from app.payments.purchase import Sale
from app.payments.purchases import Purchases
from app.units import iso
from app.web import delivery, replies
from app.web.bodies import Incoming, bearer_key, ignored
from app.web.checkout import Checkout
from app.web.replies import Reply
from app.web.spool import LARGE, Spool, Spooled
from app.web.streams import EventStream
from tollbox.contract.errors import InvalidError, UnpaidError
from tollbox.contract.money import dollars
from tollbox.contract.x402 import channel, wire
from tollbox.contract.x402.offer import Offer

T = TypeVar("T")
MAX_KEY_LENGTH = 255
_RECEIPT_HEADERS = {1: "x-payment-response", 2: "payment-response"}


def please_pay(offer: Offer) -> UnpaidError:
    return UnpaidError("payment_required", f"Pay ${dollars(offer.price)} in USDC through x402.")


def not_metered() -> InvalidError:
    return InvalidError("invalid_request", "This server has no metered prices: leave metered out.")


def answer_body(sale: Sale, payment: Receipts, ignored_fields: list[str]) -> bytes:
    """The stored body, with what belongs to this attempt alone."""
    own = payment.answer_fields() | ({"ignoredFields": ignored_fields} if ignored_fields else {})
    if sale.is_repeated:
        own |= {"repeated": True, "ranAt": iso(sale.claim.stored_at or 0)}
    # Joined, since formatting would make one more copy of a body that may be 100 MB.
    parts = (msgspec.json.encode(own)[:-1], memoryview(sale.body)[1:])
    return b",".join(parts) if own else sale.body


def payment_header(request: Incoming) -> str | None:
    return request.headers.get("payment-signature") or request.headers.get("x-payment")


def checked_key(key: str | None) -> str | None:
    """An idempotency key, or None for an empty one."""
    if len(key or "") > MAX_KEY_LENGTH:
        message = f"Idempotency-Key may have at most {MAX_KEY_LENGTH} characters."
        raise InvalidError("invalid_request", message)
    return key or None


def idempotency_key(request: Incoming) -> str | None:
    return checked_key(request.headers.get("idempotency-key"))


def is_unpaid(request: Incoming) -> bool:
    """Whether it has neither a payment nor an API key."""
    return not (payment_header(request) or bearer_key(request.headers.get("authorization")))


class Paywall:
    def __init__(
        self,
        purchases: Purchases,
        exact: ExactScheme,
        credit_of_key: Callable[[str], Awaitable[Payment]],
        *,
        source_of: Callable[[Incoming], str],
        spool: Spool,
        channels: ChannelScheme,
    ) -> None:
        self._purchases, self.exact, self._credit_of_key = purchases, exact, credit_of_key
        self.source_of, self.spool = source_of, spool
        self._channels = channels
        self._quote = functools.lru_cache(256)(lambda offer, _: self._payment_required(offer))

    def quote(self, request: Incoming, offer: Offer) -> ASGIApp:
        """The 402 for a request that came with no payment."""
        cast(dict[str, Any], request.scope)["quoted"] = True
        return self._quote(offer, bool(self._channels_for(offer)))

    def challenge(self, offer: Offer, error: UnpaidError, version: int) -> dict[str, Any]:
        challenge = self.exact.terms.challenge(offer, error, version)
        if version == 2 and (channels := self._channels_for(offer)):
            extra = error.extra if isinstance(error, ChannelError) else {}
            challenge["accepts"].append(channels.terms.requirements(offer, **extra))
        return challenge

    def _channels_for(self, offer: Offer) -> ChannelScheme | None:
        return self._channels if self._channels.is_offered(offer) else None

    async def refund(self, request: Incoming, offer: Offer) -> ASGIApp | None:
        """The answer, if the request's payment asks for what is left in a channel."""
        if not (header := payment_header(request)):
            return None
        try:
            asked = channel.read_payload(message := wire.from_header(header))
        except InvalidError:
            return None
        if not asked.is_refund:
            return None
        key = idempotency_key(request) or wire.read_identifier(message)
        try:
            receipt = await refund(self._channels, asked, self.source_of(request), key)
        except UnpaidError as error:
            return self._payment_required(offer, error)
        body = msgspec.json.encode(receipt)
        return Reply(200, body, {_RECEIPT_HEADERS[2]: wire.to_header(receipt)})

    async def payment(
        self, request: Incoming, offer: Offer, payload: object = None, *, takes_credit: bool = True
    ) -> Payment | None:
        """From `payload`, an x402 message that came in the body; else from the headers."""
        if payload is not None:
            return self._x402_payment(payload, offer)
        if header := payment_header(request):
            return self._x402_payment(wire.from_header(header), offer)
        key = bearer_key(request.headers.get("authorization"))
        return await self._credit_of_key(key) if takes_credit and key is not None else None

    def _x402_payment(self, message: object, offer: Offer) -> Payment:
        payment: Payment
        if not channel.is_channel_payload(message):
            payment = ExactPayment(self.exact, wire.read_payload(message), offer)
        elif channels := self._channels_for(offer):
            payment = ChannelPayment(channels, channel.read_payload(message), offer)
        else:
            raise UnpaidError("unsupported_scheme", "The scheme must be exact.")
        payment.identifier = wire.read_identifier(message)
        return payment

    @property
    def is_open(self) -> bool:
        return self._purchases.is_open

    async def buy(self, order: Order, payment: Payment) -> None:
        """A purchase that no request waits for. Raises ApiError."""
        attempt = self._purchases.attempt(payment.payer, secrets.token_hex(16))
        await asyncio.shield(self._purchases.start(order, payment, attempt))
        self._purchases.end(attempt, delivered=True)

    async def stored_result(self, claim_id: str) -> bytes | None:
        return await self._purchases.stored_result(claim_id)

    def checkout(
        self,
        request: Incoming,
        order: Order,
        payment: Payment,
        present: Callable[[Sale, Receipts], Awaitable[T]],
        key: str | None = None,
    ) -> Checkout[T]:
        """Starts the purchase. Its key is the one given, else the header's, else the payment's."""
        key = checked_key(key) or idempotency_key(request) or payment.identifier
        attempt = self._purchases.attempt(self.source_of(request), key)
        attempt.is_connected = delivery.connection_check(request.scope)
        return Checkout(self._purchases, order, payment, attempt, present)

    async def charge(
        self,
        request: Incoming,
        offer: Offer,
        order: Order,
        *,
        takes_credit: bool = True,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        """Sells to whoever brought a payment or a key, and quotes to anyone else."""
        try:
            payment = await self.payment(request, offer, takes_credit=takes_credit)
        except UnpaidError as error:
            return self._payment_required(offer, error)
        if payment is None:
            return self.quote(request, offer)
        return self.sell(request, order, payment, offer, stream)

    def sell(
        self,
        request: Incoming,
        order: Order,
        payment: Payment,
        offer: Offer | None = None,
        stream: EventStream | None = None,
    ) -> ASGIApp:
        """The purchase as a reply. With an `offer`, a 402 carries its terms."""

        async def present(sale: Sale, payment: Receipts) -> Spooled:
            body = await in_thread_if(
                len(sale.body) > LARGE, lambda: answer_body(sale, payment, ignored(request))
            )
            return await self.spool.hold(body, delivery.disconnector(request.scope))

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            checkout = self.checkout(request, order, payment, present)
            try:
                with delivery.tracked(scope, receive, send, checkout.end) as answer:
                    if stream and (await checkout.is_paid() or not checkout.answer.exception()):
                        return await _stream(checkout, stream, answer)
                    await asyncio.wait([checkout.answer])
                    return await self._reply(checkout, offer)(scope, receive, answer)
            finally:
                checkout.answer.add_done_callback(_close)

        return serve

    def _reply(self, checkout: Checkout[Spooled], offer: Offer | None) -> ASGIApp:
        receipts = _receipt_headers(checkout)
        if (error := checkout.answer.exception()) is None:
            return replies.spooled_reply(checkout.answer.result(), receipts)
        if offer and isinstance(error, UnpaidError):
            return self._payment_required(offer, error, receipts)
        return replies.error_reply(error, receipts)

    def _payment_required(
        self, offer: Offer, error: UnpaidError | None = None, more: dict[str, str] | None = None
    ) -> Reply:
        """Version 1 clients read the body, and version 2 clients the header."""
        body, header = (self.challenge(offer, error or please_pay(offer), v) for v in (1, 2))
        headers = {"payment-required": wire.challenge_header(header), **(more or {})}
        return Reply(402, msgspec.json.encode(body), headers)


def _close(answer: asyncio.Task[Spooled]) -> None:
    if not answer.cancelled() and answer.exception() is None:
        answer.result().close()


async def _stream(checkout: Checkout[Spooled], stream: EventStream, send: Send) -> None:
    await stream.follow(send, _receipt_headers(checkout), checkout.answer)
    if error := checkout.answer.exception():
        await stream.end(send, "error", msgspec.json.encode(replies.as_api_error(error).describe()))
    else:
        await stream.end(send, "result", checkout.answer.result())


def _receipt_headers(checkout: Checkout[Any]) -> dict[str, str]:
    receipts = {name: checkout.receipt(version) for version, name in _RECEIPT_HEADERS.items()}
    return {name: wire.to_header(receipt) for name, receipt in receipts.items() if receipt}
