"""A server's answer, over HTTP or MCP, and the errors that a buyer can get."""

from contextlib import suppress
from typing import Any

import httpx
from msgspec import Struct

from app.errors import InvalidError
from app.x402.wire import from_header


class TollboxError(Exception):
    """`code` is the server's stable name for the cause. `status` is HTTP's, or 0 if the error
    arose in the client."""

    def __init__(self, code: str, message: str, status: int = 0) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.code, self.message, self.status = code, message, status


class SpendCapError(TollboxError):
    """The price is above `max_price`, or above what is left of `budget`. Nothing was paid."""

    def __init__(self, code: str, message: str, price: int) -> None:
        super().__init__(code, message)
        self.price = price


class UnfinishedError(TollboxError):
    """Every try failed, and the purchase may have been paid for. Repeating it with
    `idempotency_key` collects the result without paying twice."""

    def __init__(self, last: TollboxError, idempotency_key: str) -> None:
        super().__init__(last.code, last.message, last.status)
        self.idempotency_key = idempotency_key


class Answer(Struct, frozen=True):
    status: int
    body: dict[str, Any]
    challenge: Any = None
    """A 402's terms."""
    receipt: Any = None
    """x402's word on a payment."""

    @property
    def code(self) -> str:
        return str(self.body.get("code", ""))

    @property
    def may_change(self) -> bool:
        """Whether the same request may get a better answer later."""
        is_passing = self.status == 429 or self.code.endswith("channel_busy")
        return is_passing or (self.status >= 500 and self.code != "refund_due")

    def error(self) -> TollboxError:
        message = self.body.get("message") or httpx.codes.get_reason_phrase(self.status)
        return TollboxError(self.code, str(message), self.status)

    def checked(self) -> dict[str, Any]:
        if self.status >= 300:
            raise self.error()
        return self.body


def send(http: httpx.Client, method: str, url: str, **options: Any) -> httpx.Response:
    try:
        return http.request(method, url, **options)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        # A workspace's URL is a secret, so the message has only the server's address.
        raise TollboxError("no_answer", f"no answer from {http.base_url}: {error}") from None


def read(reply: httpx.Response) -> Answer:
    body: Any = None
    with suppress(ValueError):
        body = reply.json()
    if not isinstance(body, dict) and reply.is_success:
        raise TollboxError("no_answer", "the answer is not a JSON object: check the URL")
    headers: dict[str, Any] = {"payment-required": None, "payment-response": None}
    for name in headers.keys() & reply.headers.keys():
        with suppress(InvalidError):
            headers[name] = from_header(reply.headers[name])
    return Answer(reply.status_code, body if isinstance(body, dict) else {}, *headers.values())
