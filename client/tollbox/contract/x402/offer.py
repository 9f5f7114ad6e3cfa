"""What is for sale, at what price."""

from typing import Any

from msgspec import Struct

VALID_SECONDS = 120
"""Enough for a settlement, and for an order that takes no time."""
_MAX_DESCRIPTION = 500  # Coinbase's facilitator refuses every payment past this.


class Offer(Struct, frozen=True):
    """Something for sale, as a 402 describes it."""

    url: str
    description: str
    price: int
    extensions: dict[str, Any] = {}
    takes_channel: bool = False
    """Whether a channel's voucher may pay for it, where the server has channels."""
    takes_refund: bool = False
    """Whether a channel's payer reads from it the terms for a refund."""
    seconds: int = VALID_SECONDS
    """The longest that the answer can take. Clients wait, and sign, for as long."""

    def __hash__(self) -> int:
        return hash((self.url, self.price))

    def __post_init__(self) -> None:
        if len(self.description) > _MAX_DESCRIPTION:
            raise ValueError(f"a description may have {_MAX_DESCRIPTION} characters at most")

    @property
    def resource(self) -> dict[str, str]:
        return {"url": self.url, "description": self.description, "mimeType": "application/json"}
