"""x402's messages, in versions 1 and 2."""

import base64
import re
from typing import Annotated, Any, Literal

import msgspec
from eth_utils.address import to_checksum_address
from msgspec import Meta, Struct, field

from tollbox.contract.errors import ApiError, InvalidError
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.networks import Network
from tollbox.contract.x402.offer import Offer

MAX_HEADER_BYTES = 32_768
# Proxies keep 4,096 bytes for all of an answer's headers.
_MOST_CHALLENGE_BYTES = 3650
_IDENTIFIER = "payment-identifier"
_TAKES_IDENTIFIER = {"info": {"required": False}, "schema": {"type": "object"}}

Address = Annotated[str, Meta(pattern=r"^0[xX][0-9a-fA-F]{40}\Z")]
Bytes32 = Annotated[str, Meta(pattern=r"^0[xX][0-9a-fA-F]{64}\Z")]
Signature = Annotated[str, Meta(pattern=r"^0[xX]([0-9a-fA-F]{2}){1,8192}\Z")]
# Both forms fit in 256 bits.
Number = Annotated[str, Meta(pattern=r"^[0-9]{1,77}\Z")] | Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Terms(Struct, rename="camel"):
    payer: Address = field(name="from")
    to: Address
    value: Number
    valid_after: Number
    valid_before: Number
    nonce: Bytes32


class _Payload(Struct):
    signature: Signature
    authorization: _Terms


class _Choice(Struct):
    scheme: str = ""
    network: str = ""


class _Envelope(_Choice, kw_only=True):
    version: Literal[1, 2] = field(name="x402Version")
    payload: _Payload
    accepted: _Choice | None = None


class PaymentPayload(Struct, frozen=True):
    """A payment as it was sent. Only the authorization is signed."""

    version: int
    scheme: str
    network: str
    authorization: Authorization


def to_header(message: object) -> str:
    # Some clients refuse URL-safe or unpadded base64.
    return base64.b64encode(msgspec.json.encode(message)).decode()


def from_header(header: str) -> Any:
    if len(header) > MAX_HEADER_BYTES:
        raise InvalidError("invalid_payload", f"A payment is at most {MAX_HEADER_BYTES} bytes.")
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(header + "=="))
    except (ValueError, RecursionError):
        raise InvalidError("invalid_payload", "The payment must be base64 of JSON.") from None


def challenge_header(challenge: dict[str, Any]) -> str:
    """The description for catalogs is left out of a refusal, whose answer has more headers, and
    wherever it would be too long for a proxy."""
    header = to_header(challenge)
    if challenge["error"] != "payment_required" or len(header) > _MOST_CHALLENGE_BYTES:
        header = to_header(challenge | {"extensions": {_IDENTIFIER: _TAKES_IDENTIFIER}})
    return header


def read_identifier(message: object) -> str | None:
    """The id of a payment's `payment-identifier` extension, if it has one."""
    match message:
        case {"extensions": {"payment-identifier": {"info": {"id": given}}}} if given is not None:
            if not (isinstance(given, str) and re.fullmatch(r"[\w-]{16,128}", given, re.ASCII)):
                rule = "16 to 128 letters, digits, hyphens and underscores"
                raise InvalidError("invalid_payload", f"The {_IDENTIFIER} must be {rule}.")
            return given
    return None


def read_payload(message: object) -> PaymentPayload:
    try:
        envelope = msgspec.convert(message, _Envelope)
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_payload", f"The payment is malformed: {error}.") from None
    terms, choice = envelope.payload.authorization, envelope.accepted or envelope
    authorization = Authorization(
        terms.payer.lower(),
        terms.to.lower(),
        int(terms.value),
        int(terms.valid_after),
        int(terms.valid_before),
        terms.nonce.lower(),
        bytes.fromhex(envelope.payload.signature[2:]),
    )
    return PaymentPayload(envelope.version, choice.scheme, choice.network, authorization)


class Terms(Struct, frozen=True):
    """Where money goes, and the messages that say so."""

    network: Network
    payee: str

    def requirements(self, offer: Offer, version: int) -> dict[str, Any]:
        shared = {
            "scheme": "exact",
            "network": self.network.spelled_for(version),
            "asset": self.network.usdc,
            "payTo": self.payee,
            "maxTimeoutSeconds": offer.seconds,
            "extra": {"name": self.network.usdc_name, "version": "2"},
        }
        if version == 2:
            return shared | {"amount": str(offer.price)}
        described = offer.resource
        described["resource"] = described.pop("url")
        return shared | described | {"maxAmountRequired": str(offer.price)}

    def challenge(self, offer: Offer, error: ApiError, version: int) -> dict[str, Any]:
        accepts = [self.requirements(offer, version)]
        message = {"x402Version": version, "error": error.code, "accepts": accepts}
        if version == 1:
            return error.describe() | message
        extensions = offer.extensions | {_IDENTIFIER: _TAKES_IDENTIFIER}
        return message | {"resource": offer.resource, "extensions": extensions}

    def payment(self, offer: Offer, authorization: Authorization, version: int) -> dict[str, Any]:
        """A payment, made from our own terms and never from a client's echo of them."""
        terms = {
            "from": to_checksum_address(authorization.payer),
            "to": to_checksum_address(authorization.payee),
            "value": str(authorization.value),
            "validAfter": str(authorization.valid_after),
            "validBefore": str(authorization.valid_before),
            "nonce": authorization.nonce,
        }
        payload = {"signature": f"0x{authorization.signature.hex()}", "authorization": terms}
        message = {"x402Version": version, "payload": payload}
        if version == 1:
            return message | {"scheme": "exact", "network": self.network.name}
        about = {"resource": offer.resource} | (
            {"extensions": offer.extensions} if offer.extensions else {}
        )
        return message | {"accepted": self.requirements(offer, 2)} | about

    def receipt(self, payer: str, version: int, tx: str = "", reason: str = "") -> dict[str, Any]:
        return {
            "success": not reason,
            "transaction": tx,
            "network": self.network.spelled_for(version),
            "payer": to_checksum_address(payer),
            **({"errorReason": reason} if reason else {}),
        }
