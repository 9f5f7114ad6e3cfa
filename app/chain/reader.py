"""Questions to the chain, which has the last word on every payment."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from eth_utils.conversions import to_hex

from app.chain.rpc import ChainError, Provider, RejectedError, RevertError
from app.chain.settlement import Paid, Refused, Settlement, Unknown
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.networks import Network
from tollbox.contract.x402.usdc import CANCELED, TRANSFER, USED, address_topic, encode_call

Log = dict[str, Any]


# What an EIP-1271 wallet returns for a signature that it accepts.
_ACCEPTED = "0x1626ba7e".ljust(66, "0")
# How many blocks a node scans for logs at once. Alchemy's free plan takes 10, and QuickNode's 5.
_SCAN_WIDTHS = (2000, 500, 100, 10, 5, 2, 1)
_WIDTH_SECONDS = 600
# Past any reorg seen on Base.
REORG_SECONDS = 20
STALE_SECONDS = 30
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
    def __init__(
        self,
        url: str,
        network: Network,
        gas_limit: int = 300_000,
        per_second: float = 1000,
        patience: float = 10,
    ) -> None:
        """`per_second` is the request budget, and `patience` how long a request may wait for it."""
        self.network = network
        self._gas = hex(gas_limit)
        self._connection = (url, per_second, patience)
        self._is_right_chain = False
        self._head: dict[str, Any] = {}
        self._head_at = self._head_age = 0.0
        self._scan_width, self._scan_width_until = 0, 0.0
        self._numbers: dict[int, int] = {}
        """By timestamp, of the recent blocks that were read."""
        self._searching = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._provider = Provider(*self._connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._provider.disconnect()

    async def ask(self, method: str, *params: object, urgent: bool = False) -> Any:
        """`urgent` is for a settlement under way, which goes before the checks of new ones."""
        if not self._is_right_chain and method != "eth_chainId":
            await self.check_identity()
        return await self._provider.result(method, params, urgent=urgent)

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

    async def head(self, *, fresh: bool = False, urgent: bool = False) -> dict[str, Any]:
        """The latest block, which may have been read a few seconds ago unless it is `fresh`."""
        if fresh or time.monotonic() - self._head_at > _HEAD_SECONDS:
            block = await self.ask("eth_getBlockByNumber", "latest", False, urgent=urgent)
            if not isinstance(block, dict) or not {"number", "timestamp"} <= block.keys():
                raise ChainError("the RPC node gave no latest block")
            self._head, self._head_at = block, time.monotonic()
            self._head_age = time.time() - int(block["timestamp"], 16)
            self._remember(int(block["number"], 16), int(block["timestamp"], 16))
        return self._head

    def _remember(self, number: int, timestamp: int) -> None:
        earlier = {at: n for at, n in self._numbers.items() if at < timestamp and n < number}
        oldest = max((at for at in earlier if at <= timestamp - REORG_SECONDS), default=0)
        self._numbers = {at: n for at, n in earlier.items() if at >= oldest} | {timestamp: number}

    @property
    def block_seconds(self) -> float:
        """The time between the latest blocks, as far as timestamps of whole seconds show it."""
        if len(latest := sorted(self._numbers.items())[-2:]) < 2:
            return 0
        (began, earlier), (ended, later) = latest
        return (ended - began) / max(later - earlier, 1)

    async def height(self, *, fresh: bool = False) -> int:
        return int((await self.head(fresh=fresh))["number"], 16)

    def fault(self) -> str | None:
        """Says so if the latest block was old when it was last read."""
        if self._head_age <= STALE_SECONDS:
            return None
        return (
            f"the RPC node is stale: its latest block, {int(self._head['number'], 16)}, is "
            f"{self._head_age:.0f} s old. Check TOLLBOX_RPC_URL, and this machine's clock"
        )

    async def scan_start(self) -> int:
        """A block before any in which an authorization that is unused now can be used."""
        return await self.block_before(REORG_SECONDS)

    async def block_before(self, seconds: float) -> int:
        """A block at least that much older than the latest, or else the first."""
        head = await self.head()
        last, now = int(head["number"], 16), int(head["timestamp"], 16)
        async with self._searching:
            if old := [n for at, n in self._numbers.items() if at <= now - seconds or n == 0]:
                return max(old)
            number, at = last, now
            while number and now - at < seconds:
                # As far back as the pace of the later blocks suggests, and at least a bit further.
                further = max(seconds / max(now - at, 1), 1.25)
                number = max(0, last - max(1, math.ceil((last - number) * further)))
                block = await self.ask("eth_getBlockByNumber", hex(number), False)
                if not isinstance(block, dict) or "timestamp" not in block:
                    raise ChainError(f"the RPC node gave no block {number}")
                at = int(block["timestamp"], 16)
            self._numbers.setdefault(at, number)
            return number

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

    async def simulate(
        self, authorization: Authorization, *, urgent: bool = False
    ) -> Refused | None:
        """Why settling it now would fail, or None if it would work."""
        if authorization.valid_before <= time.time():
            return Refused(EXPIRED)
        # "pending" can be several blocks behind "latest", so it is asked only for its later time.
        for block in ("latest", "pending"):
            try:
                await self.ask(
                    "eth_call", self._call(authorization.calldata()), block, urgent=urgent
                )
            except RevertError as error:
                reasons = (reason for sign, reason in _REVERTS.items() if sign in str(error))
                refused = Refused(next(reasons, "invalid_exact_evm_transaction_simulation_failed"))
            else:
                return None
            if refused.reason != NOT_YET_VALID:
                break
        return refused

    async def receipt(self, tx: str, *, urgent: bool = False) -> dict[str, Any] | None:
        found = await self.ask("eth_getTransactionReceipt", tx, urgent=urgent)
        return found if isinstance(found, dict) and "logs" in found else None

    async def verdict(self, authorization: Authorization, from_block: int) -> Settlement:
        """What became of it, looking from `from_block` on. Unknown: it may still be used."""
        head = await self.head()
        expired = int(head["timestamp"], 16) >= authorization.valid_before
        if not await self.is_used(authorization, head["number"] if expired else "latest"):
            return Refused(EXPIRED, final=True) if expired else Unknown()
        topics = [[USED, CANCELED], address_topic(authorization.payer), authorization.nonce]
        last = await self.height(fresh=True)
        used = await self._log_near_an_end(topics, min(from_block, last), last)
        if used is None or (receipt := await self.receipt(used["transactionHash"])) is None:
            return Unknown()
        return self.paid_in(receipt, authorization) or Refused(NONCE_USED, final=True)

    async def _log_near_an_end(self, topics: Sequence[object], first: int, last: int) -> Log | None:
        """A use comes just after the payment's check, or since the last time that we looked."""
        while first <= last:
            found, after = await self.some_logs(topics, first, last)
            if not found:
                newest = max(after, last + 1 - (after - first))
                found = [each async for each in self.logs(topics, newest, last)]
                first, last = after, newest - 1
            if found:
                return found[0]
        return None

    def paid_in(self, receipt: dict[str, Any], authorization: Authorization) -> Paid | None:
        """Paid if the receipt shows this authorization moving its value to its payee."""
        # A batch holds many transfers, and a nonce can be spent on another payee.
        payer, payee = address_topic(authorization.payer), address_topic(authorization.payee)
        for used, moved in itertools.pairwise(receipt["logs"]):
            if (
                used["address"].lower() == moved["address"].lower() == self.network.usdc.lower()
                and used["topics"] == [USED, payer, authorization.nonce]
                and int(moved["logIndex"], 16) == int(used["logIndex"], 16) + 1
                and moved["topics"] == [TRANSFER, payer, payee]
                and int(moved["data"], 16) == authorization.value
            ):
                return Paid(used["transactionHash"])
        return None

    async def logs(
        self, topics: Sequence[object], first: int, last: int, *, urgent: bool = False
    ) -> AsyncIterator[Log]:
        """The token's logs from block `first` to block `last`."""
        while first <= last:
            found, first = await self.some_logs(topics, first, last, urgent=urgent)
            for each in found:
                yield each

    async def some_logs(
        self, topics: Sequence[object], first: int, last: int, *, urgent: bool = False
    ) -> tuple[list[Log], int]:
        """The logs of as many blocks as the node will scan at once, and the block after those."""
        is_known = time.monotonic() < self._scan_width_until
        width = min(self._scan_width if is_known else _SCAN_WIDTHS[0], last - first + 1)
        was_narrowed = False
        while True:
            blocks = {"fromBlock": hex(first), "toBlock": hex(first + width - 1)}
            wanted = {"address": self.network.usdc, "topics": topics, **blocks}
            try:
                found = await self.ask("eth_getLogs", wanted, urgent=urgent)
            except RejectedError:
                if width == 1:
                    raise
                width, was_narrowed = next(each for each in _SCAN_WIDTHS if each < width), True
                continue
            if not isinstance(found, list):
                raise ChainError("the RPC node gave no logs")
            if was_narrowed:
                self._scan_width, self._scan_width_until = width, time.monotonic() + _WIDTH_SECONDS
            return found, first + width

    def _call(self, data: bytes) -> dict[str, str]:
        return {"to": self.network.usdc, "data": to_hex(data), "gas": self._gas}
