"""An EIP-3009 transfer authorization: what a payer signs, and how the token reads it."""

from typing import Self

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_account.messages import encode_typed_data
from eth_account.signers.local import LocalAccount
from eth_keys.constants import SECPK1_N
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_utils.crypto import keccak
from msgspec import Struct
from msgspec.structs import replace

from app.chain.networks import Network
from app.chain.usdc import encode_call

_ERC6492_SUFFIX = bytes.fromhex("6492" * 16)
_FIELDS = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}
_TYPES = {"TransferWithAuthorization": [{"name": name, "type": t} for name, t in _FIELDS.items()]}
_SETTLE = f"transferWithAuthorization({','.join(_FIELDS.values())},bytes)"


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
        """The EIP-712 hash that the payer signs."""
        domain = {"name": network.usdc_name, "version": "2", "chainId": network.chain_id}
        fields = dict(zip(_FIELDS, self._terms(), strict=True))
        message = encode_typed_data(domain | {"verifyingContract": network.usdc}, _TYPES, fields)
        return keccak(b"\x19" + message.version + message.header + message.body)

    def signed_by(self, wallet: LocalAccount, network: Network) -> Self:
        signed = wallet.unsafe_sign_hash(self.digest(network))  # type: ignore[arg-type]
        return replace(self, signature=bytes(signed.signature))

    def is_signed_by_key(self, network: Network) -> bool:
        """Whether the payer's own key signed it. A smart wallet has to be asked on the chain."""
        r, s = int.from_bytes(self.signature[:32]), int.from_bytes(self.signature[32:64])
        # USDC rejects the high s and the other values of v that eth-account accepts.
        if self.signature[64:] not in (b"\x1b", b"\x1c") or not 0 < s <= SECPK1_N // 2:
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
        """The call of the token that settles it."""
        return encode_call(_SETTLE, *self._terms(), self.bare_signature)

    def _terms(self) -> tuple[object, ...]:
        nonce = bytes.fromhex(self.nonce[2:])
        return self.payer, self.payee, self.value, self.valid_after, self.valid_before, nonce

    def __repr__(self) -> str:
        return f"Authorization({self.payer}, {self.nonce})"
