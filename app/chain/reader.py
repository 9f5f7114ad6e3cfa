"""Questions to the chain, which has the last word on every payment."""

import itertools
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from eth_utils.conversions import to_hex

from app.chain.authorization import Authorization
from app.chain.networks import Network
from app.chain.rpc import ChainError, Provider, RevertError
from app.chain.settlement import Paid, Refused, Settlement, Unknown
from app.chain.usdc import CANCELED, TRANSFER, USED, address_topic, encode_call

Log = dict[str, Any]


# What an EIP-1271 wallet returns for a signature that it accepts.
_ACCEPTED = "0x1626ba7e".ljust(66, "0")
_WIDEST_SCAN = 2000
_REORG_MARGIN = 10
_HEAD_SECONDS = 5

NONCE_USED = "invalid_exact_evm_nonce_already_used"
BAD_SIGNATURE = "invalid_exact_evm_payload_signature"
EXPIRED = "invalid_exact_evm_payload_authorization_valid_before"
NOT_YET_VALID = "invalid_exact_evm_payload_authorization_valid_after"
NO_FUNDS = "insufficient_funds"
_REVERTS = {
    "used or canceled": NONCE_USED,
    "invalid signature": BAD_SIGNATURE,
    "exceeds balance": NO_FUNDS,
    "is expired": EXPIRED,
    "not yet valid": NOT_YET_VALID,
}


class Chain:
    def __init__(self, url: str, network: Network, gas_limit: int = 300_000) -> None:
        self.network = network
        self._gas = hex(gas_limit)
        self._url = url
        self._is_right_chain = False
        self._head: dict[str, Any] = {}
        self._head_at = 0.0

    async def __aenter__(self) -> Self:
        self._provider = Provider(self._url)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._provider.disconnect()

    async def ask(self, method: str, *params: object) -> Any:
        if not self._is_right_chain and method != "eth_chainId":
            await self.check_identity()
        return await self._provider.result(method, params)

    async def check_identity(self) -> None:
        found = await self.number("eth_chainId")
        self._is_right_chain = found == self.network.chain_id
        if not self._is_right_chain:
            raise ChainError(f"TOLLBOX_RPC_URL leads to chain {found}, not {self.network.name}")

    async def number(self, method: str, *params: object) -> int:
        try:
            return int(await self.ask(method, *params), 16)
        except (ValueError, TypeError):
            raise ChainError(f"the RPC node gave no number for {method}") from None

    async def head(self, *, fresh: bool = False) -> dict[str, Any]:
        if fresh or time.monotonic() - self._head_at > _HEAD_SECONDS:
            block = await self.ask("eth_getBlockByNumber", "latest", False)
            if not isinstance(block, dict) or not {"number", "timestamp"} <= block.keys():
                raise ChainError("the RPC node gave no latest block")
            self._head, self._head_at = block, time.monotonic()
        return self._head

    async def scan_start(self) -> int:
        """A block before any in which an authorization that is unused now can be used."""
        return max(0, int((await self.head())["number"], 16) - _REORG_MARGIN)

    async def balance(self, owner: str) -> int:
        return await self.number(
            "eth_call", self._call(encode_call("balanceOf(address)", owner.lower())), "latest"
        )

    async def is_used(self, authorization: Authorization, block: str = "latest") -> bool:
        nonce = bytes.fromhex(authorization.nonce[2:])
        data = encode_call("authorizationState(address,bytes32)", authorization.payer, nonce)
        return bool(await self.number("eth_call", self._call(data), block))

    async def wallet_accepts(self, authorization: Authorization) -> bool:
        """EIP-1271: whether the payer is a contract that stands behind the signature."""
        signed = (authorization.digest(self.network), authorization.bare_signature)
        call = self._call(encode_call("isValidSignature(bytes32,bytes)", *signed))
        try:
            answer = await self.ask("eth_call", call | {"to": authorization.payer}, "latest")
        except RevertError:
            return False
        # A contract that echoes its input, as the identity precompile does, is not a wallet.
        return str(answer)[:66] == _ACCEPTED

    async def simulate(self, authorization: Authorization) -> Refused | None:
        """Why settling it now would fail, or None if it would work."""
        try:
            # The latest block of a quiet chain has an old time.
            await self.ask("eth_call", self._call(authorization.calldata()), "pending")
        except RevertError as error:
            reasons = (reason for sign, reason in _REVERTS.items() if sign in str(error))
            return Refused(next(reasons, "invalid_exact_evm_transaction_simulation_failed"))
        return None

    async def receipt(self, tx: str) -> dict[str, Any] | None:
        found = await self.ask("eth_getTransactionReceipt", tx)
        return found if isinstance(found, dict) and "logs" in found else None

    async def verdict(self, authorization: Authorization, from_block: int) -> Settlement:
        """What became of it, looking from `from_block` on. Unknown: it may still be used."""
        head = await self.head(fresh=True)
        expired = int(head["timestamp"], 16) >= authorization.valid_before
        if not await self.is_used(authorization, head["number"] if expired else "latest"):
            return Refused(EXPIRED, final=True) if expired else Unknown()
        topics = [[USED, CANCELED], address_topic(authorization.payer), authorization.nonce]
        last = await self.number("eth_blockNumber")
        async for log in self.logs(topics, min(from_block, last), last):
            receipt = await self.receipt(log["transactionHash"])
            if receipt is None:
                break
            return self.paid_in(receipt, authorization) or Refused(NONCE_USED, final=True)
        return Unknown()

    def paid_in(self, receipt: dict[str, Any], authorization: Authorization) -> Paid | None:
        """Paid if the receipt shows this authorization moving its value to its payee."""
        # A batch holds many transfers, and a nonce can be spent on another payee.
        payer, payee = address_topic(authorization.payer), address_topic(authorization.payee)
        for used, moved in itertools.pairwise(receipt["logs"]):
            if (
                used["address"].lower() == moved["address"].lower() == self.network.usdc.lower()
                and used["topics"] == [USED, payer, authorization.nonce]
                and moved["topics"] == [TRANSFER, payer, payee]
                and int(moved["data"], 16) == authorization.value
            ):
                return Paid(receipt["transactionHash"])
        return None

    async def logs(self, topics: Sequence[object], first: int, last: int) -> AsyncIterator[Log]:
        """The token's logs. Nodes differ in how many blocks they will scan at once."""
        width = min(_WIDEST_SCAN, last - first + 1)
        while first <= last:
            end = min(last, first + width - 1)
            blocks = {"fromBlock": hex(first), "toBlock": hex(end)}
            try:
                found = await self.ask(
                    "eth_getLogs", {"address": self.network.usdc, "topics": topics, **blocks}
                )
            except ChainError:
                if width == 1:
                    raise
                width //= 2
                continue
            for log in found:
                yield log
            first = end + 1

    def _call(self, data: bytes) -> dict[str, str]:
        return {"to": self.network.usdc, "data": to_hex(data), "gas": self._gas}
