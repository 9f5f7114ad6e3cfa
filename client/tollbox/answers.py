"""A server's answer, over HTTP or MCP."""

import base64
import json
from contextlib import suppress
from typing import Any

import httpx
from msgspec import Struct

from tollbox import credentials
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.errors import TollboxError


class Answer(Struct, frozen=True):
    status: int
    """0 if no answer came."""
    body: dict[str, Any]
    challenge: Any = None
    """A 402's terms."""
    receipt: Any = None
    """x402's word on a payment."""

    @property
    def code(self) -> str:
        return str(self.body.get("code", ""))

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_refusal(self) -> bool:
        """Whether it says that nothing was bought. A proxy's 502 or 504 says nothing."""
        return 300 <= self.status < 500 or self.status == 503

    @property
    def may_change(self) -> bool:
        """Whether the same request may get a better answer later."""
        is_passing = self.status in (0, 429) or self.code.endswith("channel_busy")
        return is_passing or (self.status >= 500 and self.code != "refund_due")

    def charged(self, price: int) -> int:
        """What the server says that a purchase cost, or `price` if it does not say."""
        said = self.body.get("structuredContent", self.body).get("charged")
        if self.is_success and isinstance(said, int | float) and 0 <= said < 10**9:
            return round(said * UNITS_PER_DOLLAR)
        return 0 if self.is_refusal else price

    def error(self) -> TollboxError:
        message = self.body.get("message") or httpx.codes.get_reason_phrase(self.status)
        return TollboxError(self.code, str(message), self.status)

    def checked(self) -> dict[str, Any]:
        if not self.is_success:
            raise self.error()
        return self.body


def send(http: httpx.Client, method: str, url: str, **options: Any) -> httpx.Response:
    """`url` is whole. A redirect is not followed, since it would take a payment elsewhere."""
    credentials.check_private(url)
    try:
        return http.request(method, url, **options)
    except httpx.HTTPError as error:
        message = f"no answer from {credentials.origin(url)}: {error}"
        raise TollboxError("no_answer", message) from None


def read(reply: httpx.Response) -> Answer:
    body: Any = None
    with suppress(ValueError):
        body = reply.json()
    if not isinstance(body, dict) and reply.is_success:
        raise TollboxError("no_answer", "the answer is not a JSON object: check the URL")
    headers: dict[str, Any] = {"payment-required": None, "payment-response": None}
    for name in headers.keys() & reply.headers.keys():
        with suppress(ValueError, RecursionError):
            headers[name] = json.loads(base64.urlsafe_b64decode(reply.headers[name] + "=="))
    return Answer(reply.status_code, body if isinstance(body, dict) else {}, *headers.values())
