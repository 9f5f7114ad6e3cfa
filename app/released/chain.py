"""The two encoders that the release had before it left ABI encoding to eth-abi."""

from eth_abi.abi import encode
from eth_utils.conversions import to_hex


def word(value: int | str) -> bytes:
    """A number or a hex string as one ABI word."""
    return encode(["uint256"], [int(value, 16) if isinstance(value, str) else value])


def topic(value: bytes) -> str:
    return to_hex(value)
