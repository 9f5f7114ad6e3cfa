"""EIP-712: hashing a typed message, signing the hash, and finding who signed it."""

from collections.abc import Mapping
from typing import Any

from eth_account.messages import encode_typed_data
from eth_account.signers.local import LocalAccount
from eth_keys.constants import SECPK1_N
from eth_keys.datatypes import Signature
from eth_keys.exceptions import BadSignature
from eth_utils.crypto import keccak

Types = Mapping[str, Mapping[str, str]]
"""For each type of the message, its fields' types by name."""


def digest(domain: Mapping[str, Any], types: Types, fields: Mapping[str, Any]) -> bytes:
    listed = {
        kind: [{"name": name, "type": each} for name, each in members.items()]
        for kind, members in types.items()
    }
    message = encode_typed_data(dict(domain), listed, dict(fields))
    return keccak(b"\x19" + message.version + message.header + message.body)


def sign(wallet: LocalAccount, hashed: bytes) -> bytes:
    return bytes(wallet.unsafe_sign_hash(hashed).signature)  # type: ignore[arg-type]


def signer_of(hashed: bytes, signature: bytes) -> str | None:
    """The address in lower case, or None for a signature that a contract would refuse."""
    r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:64])
    # Contracts reject the high s and the other values of v that eth-account accepts.
    if signature[64:] not in (b"\x1b", b"\x1c") or not 0 < s <= SECPK1_N // 2:
        return None
    try:
        key = Signature(vrs=(signature[64] - 27, r, s)).recover_public_key_from_msg_hash(hashed)
    except BadSignature:
        return None
    return str(key.to_address())
