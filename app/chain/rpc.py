"""JSON-RPC to the node, within a request budget."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import structlog
from web3.providers.async_base import AsyncJSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from app.chain.pacing import Pacer
from app.telemetry import RPC_REQUESTS, quoted
from tollbox.contract.errors import UnavailableError

log = structlog.get_logger()

_REVERTED = re.compile("revert|out of gas|evm error", re.IGNORECASE)
# QuickNode's code, Alchemy's, and that of Base's public node. Others say it only in words.
_RATE_LIMIT_CODES = (-32007, 429, -32016)
_RATE_LIMITED = re.compile(r"rate.?limit|too many requests|per second|/second", re.IGNORECASE)
_UNREACHABLE = "The chain does not answer. Try again soon; a key's credit still pays for calls."


class ChainError(Exception):
    """The node gave no usable answer. The message never holds its URL, which may hold a key."""


class RejectedError(ChainError):
    """The node understood the request, and answered with an error."""


class RevertError(RejectedError):
    """The node answered that the call fails."""


class RateLimitError(ChainError):
    """The node, or our own budget, had no room for the request in time."""

    retry_after = 0


@contextmanager
def errors_as_503() -> Iterator[None]:
    try:
        yield
    except ChainError as error:
        log.warning("chain_unreachable", reason=str(error))
        raise UnavailableError("chain_unreachable", _UNREACHABLE) from None


class Provider(AsyncJSONBaseProvider):
    """web3's own HTTP provider resends transactions, and keeps no connection open. It also takes
    a process-wide lock that a cancelled call never gives back, after which every call hangs."""

    def __init__(self, url: str, per_second: float, patience: float) -> None:
        """`patience` is how many seconds a request may wait for room."""
        super().__init__()
        self._url, self._pacer, self._patience = url, Pacer(per_second), patience
        self._http = aiohttp.ClientSession(
            headers={"content-type": "application/json"}, timeout=aiohttp.ClientTimeout(10)
        )
        parts = urlsplit(url)
        self._secrets = re.findall(r"[\w-]{6,}", f"{parts.password} {parts.path} {parts.query}")

    async def disconnect(self) -> None:
        await self._http.close()

    async def result(self, method: str, params: object, *, urgent: bool) -> Any:
        """Sends it again for as long as the node says that it is too soon. Raises ChainError."""
        deadline = time.monotonic() + self._patience
        failure = RateLimitError("requests to the RPC node wait too long for their budget")
        while (left := deadline - time.monotonic()) > 0:
            try:
                async with asyncio.timeout(left):
                    await self._pacer.wait(urgent=urgent)
            except TimeoutError:
                break
            try:
                reply = await self.make_request(RPCEndpoint(method), params)
            except RateLimitError as error:
                failure = error
                if self._pacer.note_refused(error.retry_after):
                    log.warning("rpc_rate_limited", reason=str(error), per_second=self._pacer.rate)
            else:
                self._pacer.note_accepted()
                return reply["result"]
        raise failure

    async def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        """A reply that has a result. Raises ChainError."""
        RPC_REQUESTS.labels(method).inc()
        try:
            async with self._http.post(
                self._url, data=self.encode_rpc_request(method, params)
            ) as sent:
                body = await sent.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = type(error).__name__
            raise ChainError(f"the RPC node gave no answer to {method} ({cause})") from None
        code, words = None, ""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            reply = self.decode_rpc_response(body)
            if sent.ok and "result" in reply and not reply.get("error"):
                return reply
            words, code = str(reply["error"]["message"]), reply["error"].get("code")
        if _REVERTED.search(words):
            raise RevertError(quoted(words, self._secrets))
        said = quoted(
            words or f"HTTP {sent.status} {body[:2000].decode(errors='replace')}", self._secrets
        )
        message = f"the RPC node answered {method} with: {said}"
        if sent.status == 429 or code in _RATE_LIMIT_CODES or _RATE_LIMITED.search(words):
            limited, wait = RateLimitError(message), sent.headers.get("retry-after", "")
            limited.retry_after = int(wait) if wait.isdecimal() else 0
            raise limited
        raise (RejectedError if words or sent.status in (400, 413) else ChainError)(message)
