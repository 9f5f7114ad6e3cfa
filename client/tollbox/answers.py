"""A server's answer, over HTTP or MCP."""

import base64
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from msgspec import Struct

from tollbox import credentials
from tollbox.challenge import AHEAD
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.errors import TollboxError

_FUND = "On a server with play money, run `tollbox wallet fund`."
_ADVICE = {
    "insufficient_funds": _FUND,
    "insufficient_balance": _FUND,
    "insufficient_credit": "`tollbox key topup` does that.",
    "invalid_key": "Give a newer one to `tollbox key save`, or run `tollbox key buy`.",
    "time_spent": "`tollbox workspaces extend` adds time.",
}
_MOST_CLOCK_ERROR = 86400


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
        advice = next((text for end, text in _ADVICE.items() if self.code.endswith(end)), "")
        return TollboxError(self.code, f"{message} {advice}".strip(), self.status)

    def checked(self) -> dict[str, Any]:
        if not self.is_success:
            raise self.error()
        return self.body


@contextmanager
def opened(http: httpx.Client, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
    """An answer whose body is yet to be read. `url` is whole. A redirect is not followed, since it
    would take a payment elsewhere."""
    credentials.check_private(url)
    try:
        with http.stream(method, url, **options) as reply:
            yield reply
    except httpx.HTTPError as error:
        is_absent = isinstance(error, httpx.ConnectError)
        advice = ". Check the URL, or start a server with `tollbox dev`" if is_absent else ""
        message = f"no answer from {credentials.origin(url)}: {error}{advice}"
        raise TollboxError("no_answer", message) from None


def send(http: httpx.Client, method: str, url: str, **options: Any) -> httpx.Response:
    with opened(http, method, url, **options) as reply:
        reply.read()
    return reply


def seconds_ahead(reply: httpx.Response) -> float:
    """Of the server's clock, by which it judges a signature's expiry."""
    with suppress(ValueError):
        ahead = parsedate_to_datetime(reply.headers.get("date", "")).timestamp() - time.time()
        return ahead if abs(ahead) < _MOST_CLOCK_ERROR else 0
    return 0


def timed(challenge: Any, reply: httpx.Response) -> Any:
    """A 402's terms, with what `read_option` needs to know of the server's clock."""
    return challenge | {AHEAD: seconds_ahead(reply)} if isinstance(challenge, dict) else challenge


def read(reply: httpx.Response) -> Answer:
    if reply.has_redirect_location:
        target = credentials.origin(str(reply.url.join(reply.headers["location"])))
        message = f"the server has moved to {target}. If you trust that, use it as the URL"
        return Answer(reply.status_code, {"code": "redirected", "message": message})
    body: Any = None
    with suppress(ValueError):
        body = reply.json()
    if not isinstance(body, dict) and reply.is_success:
        raise TollboxError("no_answer", "the answer is not a JSON object: check the URL")
    headers: dict[str, Any] = {"payment-required": None, "payment-response": None}
    for name in headers.keys() & reply.headers.keys():
        with suppress(ValueError, RecursionError):
            headers[name] = json.loads(base64.urlsafe_b64decode(reply.headers[name] + "=="))
    challenge, receipt = headers.values()
    fields = body if isinstance(body, dict) else {}
    return Answer(reply.status_code, fields, timed(challenge, reply), receipt)
