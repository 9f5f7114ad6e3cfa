"""How a settlement can turn out."""

from msgspec import Struct


class Paid(Struct, frozen=True):
    tx: str | None


class Refused(Struct, frozen=True):
    reason: str
    final: bool = False
    """The authorization can never be used again."""


class Unknown(Struct, frozen=True):
    """The money has not arrived, and still may."""


Settlement = Paid | Refused | Unknown
