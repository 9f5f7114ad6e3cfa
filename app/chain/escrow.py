"""The escrow contract of x402's `batch-settlement` scheme: what is signed for it, and its state."""

import functools
from collections.abc import Sequence
from typing import Any

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_utils.conversions import to_bytes, to_hex
from eth_utils.crypto import keccak
from msgspec import Struct
from msgspec.structs import astuple

from app.chain import typed_data
from app.chain.authorization import Authorization
from app.chain.networks import Network
from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.chain.usdc import encode_call

# The same on every chain.
ESCROW = "0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003"
COLLECTOR = "0x4020806089470a89826cB9fB1f4059150b550004"
MULTICALL = "0xcA11bde05977b3631167028862bE2a173976CA11"

_CONFIG = {
    **dict.fromkeys(("payer", "payerAuthorizer", "receiver", "receiverAuthorizer"), "address"),
    **{"token": "address", "withdrawDelay": "uint40", "salt": "bytes32"},
}
CONFIG_TYPE = f"({','.join(_CONFIG.values())})"
_VOUCHER = {"channelId": "bytes32", "maxClaimableAmount": "uint128"}
_REFUND = {"channelId": "bytes32", "nonce": "uint256", "amount": "uint128"}
_BATCH = {
    "ClaimBatch": {"claims": "ClaimEntry[]"},
    "ClaimEntry": _VOUCHER | {"totalClaimed": "uint128"},
}


class Config(Struct, frozen=True, rename="camel"):
    """What a channel is. Its hash is the channel's id. Addresses are in lower case."""

    payer: str
    payer_authorizer: str
    """Signs the vouchers."""
    receiver: str
    receiver_authorizer: str
    """Signs claims and refunds."""
    token: str
    withdraw_delay: int
    salt: str

    def as_argument(self) -> tuple[Any, ...]:
        return (*astuple(self)[:-1], to_bytes(hexstr=self.salt))


class Voucher(Struct, frozen=True):
    """Lets the receiver claim up to `most` from a channel, over the channel's whole life."""

    most: int
    signature: bytes

    def __repr__(self) -> str:
        return f"Voucher({self.most})"


class Deposit(Struct, frozen=True):
    """The payer's authorization for the collector to move `amount` into a channel."""

    amount: int
    valid_after: int
    valid_before: int
    salt: int
    signature: bytes = b""

    def digest(self, network: Network, config: Config) -> bytes:
        salted = (to_bytes(hexstr=channel_id(network, config)), self.salt)
        nonce = to_hex(keccak(encode(("bytes32", "uint256"), salted)))
        terms = (self.amount, self.valid_after, self.valid_before, nonce)
        transfer = Authorization(config.payer, COLLECTOR, *terms)
        return transfer.digest(network, "ReceiveWithAuthorization")

    def __repr__(self) -> str:
        return f"Deposit({self.amount})"


class State(Struct, frozen=True):
    """A channel as the contract has it."""

    balance: int
    """All that was deposited and not given back. Claims do not lower it."""
    claimed: int
    withdrawing: int
    """What the payer has begun a timed withdrawal of, at `withdrawal_at`."""
    withdrawal_at: int
    refund_nonce: int
    block: int


def _digest(network: Network, types: typed_data.Types, fields: dict[str, Any]) -> bytes:
    domain = {"name": "x402 Batch Settlement", "version": "1", "chainId": network.chain_id}
    return typed_data.digest(domain | {"verifyingContract": ESCROW}, types, fields)


@functools.lru_cache(4096)
def channel_id(network: Network, config: Config) -> str:
    fields = dict(zip(_CONFIG, config.as_argument(), strict=True))
    return to_hex(_digest(network, {"ChannelConfig": _CONFIG}, fields))


def voucher_digest(network: Network, channel: str, most: int) -> bytes:
    fields = {"channelId": channel, "maxClaimableAmount": most}
    return _digest(network, {"Voucher": _VOUCHER}, fields)


def refund_digest(network: Network, channel: str, nonce: int, amount: int) -> bytes:
    fields = {"channelId": channel, "nonce": nonce, "amount": amount}
    return _digest(network, {"Refund": _REFUND}, fields)


def claims_digest(network: Network, entries: Sequence[tuple[str, int, int]]) -> bytes:
    """Each entry is a channel's id, its voucher's `most`, and the total to claim."""
    claims = [dict(zip(_BATCH["ClaimEntry"], each, strict=True)) for each in entries]
    return _digest(network, _BATCH, {"claims": claims})


async def _read(chain: Chain, calls: Sequence[bytes]) -> tuple[int, list[list[int]]]:
    """A block's number, and the numbers that each call of the escrow returns in that block."""
    targeted = [(ESCROW, each) for each in calls]
    data = encode_call("aggregate((address,bytes)[])", targeted)
    answer = await chain.ask("eth_call", {"to": MULTICALL, "data": to_hex(data)}, "latest")
    try:
        block, results = decode(("uint256", "bytes[]"), to_bytes(hexstr=answer))
    except (DecodingError, ValueError, TypeError):
        results = ()
    if not results or not all(results):
        raise ChainError("the RPC node's chain has no batch-settlement escrow, or no Multicall3")
    words = ([each[at : at + 32] for at in range(0, len(each), 32)] for each in results)
    return block, [list(map(int.from_bytes, each)) for each in words]


async def read_states(chain: Chain, channels: Sequence[str]) -> list[State]:
    """One request, whatever their number. Raises ChainError."""
    views = ("channels", "pendingWithdrawals", "refundNonce")
    calls = [
        encode_call(f"{view}(bytes32)", to_bytes(hexstr=channel))
        for channel in channels
        for view in views
    ]
    block, found = await _read(chain, calls)
    rows = (found[at : at + len(views)] for at in range(0, len(found), len(views)))
    return [State(*funds, *leaving, *nonce, block) for funds, leaving, nonce in rows]  # type: ignore[call-arg]


async def read_unswept(chain: Chain, receiver: str) -> tuple[int, int]:
    """A block's number, and what the receiver has claimed and not yet been sent in that block."""
    call = encode_call("receivers(address,address)", receiver, chain.network.usdc)
    block, [(claimed, sent)] = await _read(chain, [call])
    return block, claimed - sent
