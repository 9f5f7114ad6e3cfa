"""A settler sends payments to the chain: a facilitator, or our own relayer."""

from typing import Any, Protocol

import msgspec
from msgspec import Struct

from app.chain.settlement import Refused, Unknown
from app.payments.claim import Claim
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.offer import Offer


class Proof(Struct, frozen=True):
    """All that it takes to settle a claim, on any replica and after any restart."""

    authorization: Authorization
    offer: Offer

    @staticmethod
    def of(claim: Claim) -> "Proof":
        assert claim.proof is not None
        return msgspec.msgpack.decode(claim.proof, type=Proof)


class Submitted(Struct, frozen=True):
    """The transaction that a settler says it has sent. Only the chain can say Paid."""

    tx: str


class EscrowCall(Struct, frozen=True):
    """A call of the channels' escrow, in the form that each kind of settler takes."""

    name: str
    """The same for a repeat of the call."""
    data: bytes
    payment: dict[str, Any]
    """As an x402 payment."""
    most_gas: int


class Settler(Protocol):
    takes_channels: bool

    async def send(self, call: EscrowCall) -> Submitted | Refused | Unknown:
        """Safe to repeat: the contract lets each call take effect once."""

    async def submit(self, claim_id: str, proof: Proof) -> Submitted | Refused | Unknown:
        """Safe to repeat: the token lets an authorization move money once."""

    async def deploys_wallet(self, proof: Proof) -> bool:
        """Whether it will deploy the wallet that this ERC-6492 signature is valid for."""

    def fault(self) -> str | None:
        """Why it cannot settle now, from what it already knows."""

    async def check(self) -> str | None:
        """Asks afresh why it cannot settle now, or soon will not be able to."""

    async def __aenter__(self) -> Any: ...

    async def __aexit__(self, *_: object) -> None: ...
