"""A row of the ledger: one payment, and the one request that it bought."""

from typing import Literal

from msgspec import Struct

CREDIT = "credit"
MAX_FAILURES = 3

State = Literal["pending", "paid", "refused", "void", "alias", "lost"]
"""
pending  being settled, or the settlement is unknown
paid     the money is in
refused  a settler said no, but the authorization is still valid, so the chain is watched
void     no money came, and none can
alias    never to be settled: it was shown to collect what `covered_by` had paid for
lost     the result left, and then a reorg took the payment back
"""


class Claim(Struct, kw_only=True):
    id: str
    network: str
    """A CAIP-2 name, or CREDIT."""
    asset: str
    payer: str
    """A wallet's address in lower case, or a credit account."""
    nonce: str
    amount: int
    product: str
    fingerprint: str
    """A hash of the request, which is itself not kept."""
    state: State
    created_at: float
    idempotency: str | None = None
    """A hash of the Idempotency-Key."""
    covered_by: str | None = None
    proof: bytes | None = None
    from_block: int | None = None
    tx: str | None = None
    paid_at: float | None = None
    check_at: float | None = None
    """When to ask the chain next."""
    holder: str | None = None
    """The visit that is working on it. No other may store a result."""
    lease_until: float | None = None
    attended_by: str | None = None
    """The visit whose client waits for it."""
    failures: int = 0
    stored_at: float | None = None
    delivered_at: float | None = None
    pruned_at: float | None = None
    refund_tx: str | None = None
