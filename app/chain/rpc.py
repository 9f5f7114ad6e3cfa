"""JSON-RPC to the node."""

from typing import Any

import aiohttp
from web3.exceptions import Web3Exception
from web3.providers.async_base import AsyncJSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse


class ChainError(Exception):
    """The node gave no usable answer. The message never holds its URL, which may hold a key."""


class RevertError(ChainError):
    """The node answered that the call fails."""


class Provider(AsyncJSONBaseProvider):
    """web3's own HTTP provider resends transactions, and keeps no connection open. It also takes
    a process-wide lock that a cancelled call never gives back, after which every call hangs."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._http = aiohttp.ClientSession(
            headers={"content-type": "application/json"},
            timeout=aiohttp.ClientTimeout(10),
            raise_for_status=True,
        )

    async def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        async with self._http.post(self._url, data=self.encode_rpc_request(method, params)) as sent:
            return self.decode_rpc_response(await sent.read())

    async def disconnect(self) -> None:
        await self._http.close()

    async def result(self, method: str, params: object) -> Any:
        """Raises ChainError."""
        try:
            reply = await self.make_request(RPCEndpoint(method), params)
            if "error" not in reply:
                return reply["result"]
            message = str(reply["error"]["message"])
        except (aiohttp.ClientError, OSError, Web3Exception, ValueError, LookupError, TypeError):
            raise ChainError(f"the RPC node gave no answer to {method}") from None
        failed = any(sign in message.lower() for sign in ("revert", "out of gas", "evm error"))
        raise (RevertError if failed else ChainError)(message[:200])
