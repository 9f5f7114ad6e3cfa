"""An EIP-3009 transfer authorization: what a payer signs, and how the token reads it."""

from typing import Self

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_account.signers.local import LocalAccount
from msgspec import Struct
from msgspec.structs import replace

from tollbox.contract.x402 import typed_data
from tollbox.contract.x402.networks import Network
from tollbox.contract.x402.usdc import encode_call

_ERC6492_SUFFIX = bytes.fromhex("6492" * 16)
_FIELDS = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}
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

    def digest(self, network: Network, kind: str = "TransferWithAuthorization") -> bytes:
        """The EIP-712 hash that the payer signs."""
        domain = {"name": network.usdc_name, "version": "2", "chainId": network.chain_id}
        fields = dict(zip(_FIELDS, self._terms(), strict=True))
        return typed_data.digest(
            domain | {"verifyingContract": network.usdc}, {kind: _FIELDS}, fields
        )

    def signed_by(self, wallet: LocalAccount, network: Network) -> Self:
        return replace(self, signature=typed_data.sign(wallet, self.digest(network)))

    def is_signed_by_key(self, network: Network) -> bool:
        """Whether the payer's own key signed it. A smart wallet has to be asked on the chain."""
        return typed_data.signer_of(self.digest(network), self.signature) == self.payer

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
