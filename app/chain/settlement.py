"""How a settlement can turn out."""

from msgspec import Struct


class Paid(Struct, frozen=True):
    tx: str | None


class Refused(Struct, frozen=True):
    reason: str
    final: bool = False
    """The authorization can never be used again."""
    is_ours: bool = False
    """The cause lies with us, such as our account at the facilitator, and not with the payment."""


class Unknown(Struct, frozen=True):
    """The money has not arrived, and still may."""


Settlement = Paid | Refused | Unknown
