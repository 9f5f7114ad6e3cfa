"""The messages of x402's `batch-settlement` scheme, which exists only in version 2."""

from typing import Annotated, Any, Literal

import msgspec
from eth_utils.address import to_checksum_address
from eth_utils.conversions import to_bytes, to_hex
from msgspec import Meta, Struct

from tollbox.contract.errors import InvalidError
from tollbox.contract.x402.escrow import Config, Deposit, Voucher
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Address, Bytes32, Number, Signature, Terms

SCHEME = "batch-settlement"
ERROR = "invalid_batch_settlement_evm_"
"""How each of the scheme's error codes begins."""

_Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,18}\Z")] | Annotated[int, Meta(ge=0, lt=10**18)]


class _Config(Struct, rename="camel"):
    payer: Address
    payer_authorizer: Address
    receiver: Address
    receiver_authorizer: Address
    token: Address
    withdraw_delay: Annotated[int, Meta(ge=0, lt=2**40)]
    salt: Bytes32


class _Voucher(Struct, rename="camel"):
    channel_id: Bytes32
    max_claimable_amount: _Amount
    signature: Signature


class _Erc3009(Struct, rename="camel"):
    valid_after: Number
    valid_before: Number
    salt: Annotated[str, Meta(pattern=r"^0[xX][0-9a-fA-F]{1,64}\Z")]
    signature: Signature


class _Authorizations(Struct):
    erc3009: _Erc3009 = msgspec.field(name="erc3009Authorization")


class _Deposit(Struct):
    amount: _Amount
    authorization: _Authorizations


class _Payload(Struct, rename="camel"):
    type: Literal["voucher", "deposit", "refund"]
    channel_config: _Config
    voucher: _Voucher
    deposit: _Deposit | None = None
    amount: _Amount | None = None


class _Accepted(Struct):
    network: str


class _Envelope(Struct, rename={"version": "x402Version"}):
    version: Literal[2]
    accepted: _Accepted
    payload: _Payload


class ChannelPayload(Struct, frozen=True):
    """A voucher as it was sent: to pay, with or without a deposit, or to ask for a refund."""

    network: str
    config: Config
    channel_id: str
    voucher: Voucher
    deposit: Deposit | None = None
    is_refund: bool = False
    refund_amount: int | None = None
    """None is all that is left."""


def is_channel_payload(message: object) -> bool:
    match message:
        case {"accepted": {"scheme": "batch-settlement"}}:
            return True
    return False


def read_payload(message: object) -> ChannelPayload:
    try:
        envelope = msgspec.convert(message, _Envelope)
    except msgspec.ValidationError as error:
        raise InvalidError("invalid_payload", f"The payment is malformed: {error}.") from None
    sent, deposit = envelope.payload, None
    if sent.type == "deposit" and sent.deposit:
        signed = sent.deposit.authorization.erc3009
        times = (int(signed.valid_after), int(signed.valid_before))
        signature = to_bytes(hexstr=signed.signature)
        deposit = Deposit(int(sent.deposit.amount), *times, int(signed.salt, 16), signature)
    given = msgspec.structs.astuple(sent.channel_config)
    return ChannelPayload(
        envelope.accepted.network,
        Config(*(each.lower() if isinstance(each, str) else each for each in given)),  # type: ignore[arg-type]
        sent.voucher.channel_id.lower(),
        Voucher(int(sent.voucher.max_claimable_amount), to_bytes(hexstr=sent.voucher.signature)),
        deposit,
        sent.type == "refund",
        None if sent.amount is None else int(sent.amount),
    )


def write_config(config: Config) -> dict[str, Any]:
    return {
        name: value if name in ("withdrawDelay", "salt") else to_checksum_address(value)
        for name, value in msgspec.to_builtins(config).items()
    }


def write_payload(sent: ChannelPayload) -> dict[str, Any]:
    voucher = {
        "channelId": sent.channel_id,
        "maxClaimableAmount": str(sent.voucher.most),
        "signature": to_hex(sent.voucher.signature),
    }
    payload = {"type": "voucher", "channelConfig": write_config(sent.config), "voucher": voucher}
    if sent.is_refund:
        amount = {} if sent.refund_amount is None else {"amount": str(sent.refund_amount)}
        return payload | {"type": "refund", **amount}
    if not (deposit := sent.deposit):
        return payload
    signed = {
        "validAfter": str(deposit.valid_after),
        "validBefore": str(deposit.valid_before),
        "salt": f"0x{deposit.salt:064x}",
        "signature": to_hex(deposit.signature),
    }
    written = {"amount": str(deposit.amount), "authorization": {"erc3009Authorization": signed}}
    return payload | {"type": "deposit", "deposit": written}


class ChannelTerms(Struct, frozen=True):
    """What a channel to this server must be like."""

    terms: Terms
    authorizer: str
    withdraw_delay: int
    least_deposit: int

    def config(self, payer: str, signer: str, salt: str) -> Config:
        ours = (self.terms.payee, self.authorizer, self.terms.network.usdc)
        addresses = [each.lower() for each in (payer, signer, *ours)]
        return Config(*addresses, self.withdraw_delay, salt)  # type: ignore[call-arg,arg-type]

    def requirements(self, offer: Offer, **more: object) -> dict[str, Any]:
        """The entry of `accepts`. Its amount is the most that a call may cost."""
        exact = self.terms.requirements(offer, 2)
        extra = {
            "receiverAuthorizer": self.authorizer,
            "withdrawDelay": self.withdraw_delay,
            "minDeposit": str(max(self.least_deposit, 5 * offer.price)),
        }
        return exact | {"scheme": SCHEME, "extra": exact["extra"] | extra | more}

    def payment(self, offer: Offer, payload: dict[str, Any]) -> dict[str, Any]:
        return {"x402Version": 2, "accepted": self.requirements(offer), "payload": payload}
