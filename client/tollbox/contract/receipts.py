"""A receipt: the operator's signed statement of what was run, what came of it, and its cost."""

import hashlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import rfc8785
from eth_account.signers.local import LocalAccount
from eth_utils.conversions import to_bytes, to_hex

from tollbox.contract.errors import ReceiptError
from tollbox.contract.money import UNITS_PER_DOLLAR
from tollbox.contract.runs import ExecuteResult, Receipt
from tollbox.contract.x402 import typed_data

DOMAIN = {"name": "Tollbox receipt", "version": "1"}
FIELDS = {
    "requestHash": "bytes32",
    "resultHash": "bytes32",
    "runtime": "string",
    "payer": "string",
    "charged": "uint256",
    "issuedAt": "uint256",
}
_NOT_HASHED = ("receipt", "balance", "repeated", "ranAt")


def json_hash(value: Mapping[str, Any]) -> str:
    """SHA-256 of its RFC 8785 form. Raises ValueError for a number that JSON readers change."""
    canonical = msgspec.json.encode(_in_canonical_order(msgspec.to_builtins(value)))
    return to_hex(hashlib.sha256(canonical).digest())


def _in_canonical_order(value: Any) -> object:
    """Leaves text to msgspec, which escapes it as rfc8785 does, in a fraction of the memory."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return {name: _in_canonical_order(value[name]) for name in names}
    if isinstance(value, list | tuple):
        return [_in_canonical_order(each) for each in value]
    return value if isinstance(value, str) else msgspec.Raw(rfc8785.dumps(value))


def _result_hash(result: Mapping[str, Any]) -> str:
    return json_hash({name: value for name, value in result.items() if name not in _NOT_HASHED})


def _digest(receipt: Mapping[str, Any]) -> bytes:
    return typed_data.digest(DOMAIN, {"Receipt": FIELDS}, {name: receipt[name] for name in FIELDS})


def issue(
    key: LocalAccount, request_hash: str, result: ExecuteResult, runtime: str, payer: str
) -> Receipt:
    charged = round((result.charged or 0) * UNITS_PER_DOLLAR)
    result_hash = _result_hash(msgspec.to_builtins(result))
    stated = (request_hash, result_hash, runtime, payer, charged, int(time.time()))
    signature = typed_data.sign(key, _digest(dict(zip(FIELDS, stated, strict=True))))
    return Receipt(*stated, key.address, to_hex(signature))


def verify(result: Mapping[str, Any], request: Mapping[str, Any], signer: str) -> dict[str, Any]:
    """Returns the result's receipt if `signer` signed it for this request. Raises ReceiptError."""
    if not isinstance(receipt := result.get("receipt"), dict):
        raise ReceiptError('the result has no receipt: the request must say "receipt": true')
    try:
        found = typed_data.signer_of(_digest(receipt), to_bytes(hexstr=receipt["signature"]))
        hashes = {"request": json_hash(request), "result": _result_hash(result)}
    except Exception as error:  # The encoders raise many kinds.
        raise ReceiptError(f"the receipt is malformed ({type(error).__name__})") from None
    if not found == signer.lower() == str(receipt.get("signer")).lower():
        raise ReceiptError(f"the receipt was not signed by {signer}, or has been changed")
    for name, right in hashes.items():
        if receipt[f"{name}Hash"] != right:
            raise ReceiptError(f"the {name} is not the one that the receipt was signed for")
    return receipt
