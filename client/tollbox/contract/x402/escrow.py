"""The escrow contract of x402's `batch-settlement` scheme, and what is signed for it."""

import functools
from collections.abc import Sequence
from typing import Any

from eth_abi.abi import encode
from eth_utils.conversions import to_bytes, to_hex
from eth_utils.crypto import keccak
from msgspec import Struct
from msgspec.structs import astuple

from tollbox.contract.x402 import typed_data
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.networks import Network

# The same on every chain.
ESCROW = "0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003"
COLLECTOR = "0x4020806089470a89826cB9fB1f4059150b550004"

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
