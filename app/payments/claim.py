"""A claim: the ledger's row for one payment and the one request that it bought."""

from typing import Literal

from msgspec import Struct

MAX_FAILURES = 3
"""After this many failures of ours, a paid order is given up and its payment is refunded."""

State = Literal[
    "pending", "paid", "refused", "void", "alias", "lost", "unexplained", "refund_due", "refunded"
]
"""
pending      being settled, or the settlement is unknown
paid         the money is in
refused      a settler said no, but the authorization is still valid, so the chain is watched
void         no money came and none can, or it has already gone back
alias        not to be settled: it was sent to collect what `covered_by` had paid for
lost         the result was delivered, and then a reorg took the payment back
unexplained  the money is in, and the ledger knows of no order for it
refund_due   the money is in, and is to go back
refunded     the money was sent back, in `refund_tx`
"""
RECEIVED: tuple[State, ...] = ("paid", "unexplained", "refund_due", "refunded")
UNSETTLED: tuple[State, ...] = ("pending", "refused")

# What each event does to a claim's state. A claim starts as pending, paid, alias or unexplained,
# or as refund_due if it is a withdrawal. An event leaves a claim in any state that its row does
# not name untouched. docs/architecture.md draws it.
TRANSITIONS: dict[str, dict[State, State]] = {
    "settled": {"pending": "paid", "refused": "paid"},
    "declined": {"pending": "refused", "refused": "refused"},
    "resubmitted": {"refused": "pending"},
    "expired": {"pending": "void", "refused": "void"},
    "expired_after_delivery": {"pending": "lost", "refused": "lost"},
    "reorged": {"paid": "pending", "refund_due": "pending"},
    "returned": {"paid": "void"},
    "kept": {"unexplained": "paid"},
    "paid_twice": {"alias": "refund_due"},
    "given_up": {"paid": "refund_due", "unexplained": "refund_due"},
    "refunded": {"refund_due": "refunded"},
    "refund_missing": {"refunded": "refund_due"},
}


class Claim(Struct, kw_only=True):
    id: str
    network: str
    """The way that it is paid: a chain's CAIP-2 name, "channel", "credit" or "withdrawal"."""
    asset: str
    """Where the money is held: the token's address, the channel's id, "credit" or the account."""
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
    """Whatever its way to pay needs to settle it, on any replica."""
    from_block: int | None = None
    tx: str | None = None
    paid_at: float | None = None
    check_at: float | None = None
    """When to ask the chain next."""
    holder: str | None = None
    """The attempt that is working on it. No other may store a result."""
    lease_until: float | None = None
    attended_by: str | None = None
    """The attempt whose client waits for the answer."""
    failures: int = 0
    stored_at: float | None = None
    delivered_at: float | None = None
    pruned_at: float | None = None
    refund_tx: str | None = None
    metered: bool | None = None
    """Whether it costs what the run used. Until `commit`, None leaves that to the payment."""
    language: str | None = None
    tier: str | None = None
    run_ms: float | None = None
    reruns_left: int = 0
    """How often its work may yet be done again, for a result that went stale uncollected."""
