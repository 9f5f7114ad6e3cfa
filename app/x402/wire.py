"""x402's messages, in versions 1 and 2."""

import base64
from typing import Annotated, Any, Literal

import msgspec
from eth_utils.address import to_checksum_address
from msgspec import Meta, Struct, field

from app.chain.authorization import Authorization
from app.chain.networks import Network
from app.errors import ApiError, InvalidError
from app.x402.offer import Offer

MAX_HEADER_BYTES = 32_768
# Settling starts when the run does, so this covers the queue and the settlement, not the run.
VALID_SECONDS = 120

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


def read_header(header: str) -> PaymentPayload:
    return read_payload(from_header(header))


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
            "maxTimeoutSeconds": VALID_SECONDS,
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
        return error.describe() | message if version == 1 else message | _about(offer)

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
        return message | {"accepted": self.requirements(offer, 2)} | _about(offer)

    def receipt(self, payer: str, version: int, tx: str = "", reason: str = "") -> dict[str, Any]:
        return {
            "success": not reason,
            "transaction": tx,
            "network": self.network.spelled_for(version),
            "payer": to_checksum_address(payer),
            **({"errorReason": reason} if reason else {}),
        }


def _about(offer: Offer) -> dict[str, Any]:
    extensions = {"extensions": offer.extensions} if offer.extensions else {}
    return {"resource": offer.resource, **extensions}
