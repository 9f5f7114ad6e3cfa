"""How a settlement can turn out, and what it takes to attempt one."""

from typing import Any, Protocol

import msgspec
from msgspec import Struct

from app.payments.authorization import Authorization
from app.payments.claim import Claim
from app.payments.wire import Offer


class Paid(Struct, frozen=True):
    tx: str | None


class Refused(Struct, frozen=True):
    reason: str
    final: bool = False
    """The authorization can never be used again."""


class Unknown(Struct, frozen=True):
    pass


class Submitted(Struct, frozen=True):
    """What a settler believes. Only the chain says Paid."""

    tx: str


Settlement = Paid | Refused | Unknown


class Proof(Struct, frozen=True):
    """All that it takes to settle a claim, on any replica and after any restart."""

    authorization: Authorization
    offer: Offer

    @staticmethod
    def of(claim: Claim) -> "Proof":
        assert claim.proof is not None
        return msgspec.msgpack.decode(claim.proof, type=Proof)


class Settler(Protocol):
    async def submit(
        self, claim_id: str, proof: Proof, *, just_checked: bool = False
    ) -> Submitted | Refused | Unknown:
        """Safe to repeat: the token lets an authorization move money once.

        `just_checked`: this is the first attempt, and a simulation has passed a moment ago.
        """

    async def deploys_wallet(self, proof: Proof) -> bool:
        """Whether it will deploy the wallet that this ERC-6492 signature is valid for."""

    def fault(self) -> str | None:
        """Why, from what it already knows, it cannot settle now."""

    async def check(self) -> str | None:
        """Why it cannot settle now, or soon will not be able to."""

    async def __aenter__(self) -> Any: ...

    async def __aexit__(self, *_: object) -> None: ...
