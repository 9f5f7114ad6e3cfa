"""Reads channels from x402's escrow contract."""

from collections.abc import Sequence

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils.conversions import to_bytes, to_hex
from msgspec import Struct

from app.chain.reader import Chain
from app.chain.rpc import ChainError
from tollbox.contract.x402.escrow import ESCROW
from tollbox.contract.x402.usdc import encode_call

# The same on every chain.
MULTICALL = "0xcA11bde05977b3631167028862bE2a173976CA11"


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
