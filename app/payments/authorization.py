"""An EIP-3009 transfer authorization: what a payer signs, and how the token reads it."""

import functools

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_utils.crypto import keccak
from msgspec import Struct

from app.payments.networks import Network

_CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
_DOMAIN = b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
_TRANSFER = keccak(
    b"TransferWithAuthorization(address from,address to,uint256 value,"
    b"uint256 validAfter,uint256 validBefore,bytes32 nonce)"
)
_SETTLE = keccak(
    b"transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)"
)[:4]
_ERC6492_SUFFIX = bytes.fromhex("6492" * 16)


def word(value: int | str) -> bytes:
    """A number or a hex string as one ABI word."""
    return (int(value, 16) if isinstance(value, str) else value).to_bytes(32)


@functools.cache
def _domain_separator(network: Network) -> bytes:
    hashes = b"".join(map(keccak, (_DOMAIN, network.usdc_name.encode(), b"2")))
    return keccak(hashes + word(network.chain_id) + word(network.usdc))


class Authorization(Struct, frozen=True):
    """Addresses and the nonce are in lower-case hex."""

    payer: str
    payee: str
    value: int
    valid_after: int
    valid_before: int
    nonce: str
    signature: bytes = b""

    def digest(self, network: Network) -> bytes:
        return keccak(b"\x19\x01" + _domain_separator(network) + keccak(_TRANSFER + self._terms()))

    def is_signed_by_key(self, network: Network) -> bool:
        """Whether the payer's own key signed it. A smart wallet has to be asked on the chain."""
        r, s = int.from_bytes(self.signature[:32]), int.from_bytes(self.signature[32:64])
        # USDC rejects the high s and the other values of v that eth-account accepts.
        if self.signature[64:] not in (b"\x1b", b"\x1c") or not 0 < s <= _CURVE_ORDER // 2:
            return False
        try:
            signature = Signature(vrs=(self.signature[64] - 27, r, s))
            key = signature.recover_public_key_from_msg_hash(self.digest(network))
        except BadSignature:
            return False
        return key.to_address() == self.payer

    @property
    def needs_deployment(self) -> bool:
        """Whether the signature is wrapped, as ERC-6492 says, for a wallet yet to be deployed."""
        return self.signature.endswith(_ERC6492_SUFFIX)

    @property
    def bare_signature(self) -> bytes:
        """The signature as a deployed wallet takes it."""
        if not self.needs_deployment:
            return self.signature
        try:
            return bytes(decode(("address", "bytes", "bytes"), self.signature[:-32])[2])
        except (DecodingError, OverflowError):
            return self.signature

    def calldata(self) -> bytes:
        tail = encode(("bytes",), (self.bare_signature,))[32:]
        return _SETTLE + self._terms() + word(7 * 32) + tail

    def _terms(self) -> bytes:
        terms = (
            self.payer,
            self.payee,
            self.value,
            self.valid_after,
            self.valid_before,
            self.nonce,
        )
        return b"".join(word(term) for term in terms)

    def __repr__(self) -> str:
        return f"Authorization({self.payer}, {self.nonce})"
