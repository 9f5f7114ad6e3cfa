"""What happens to a payment, new or retried. It is "Paid means served" in docs/guarantees.md."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from app.payments.attempt import Attempt
from app.payments.claim import MAX_FAILURES, Claim
from app.payments.order import Order
from tollbox.contract.errors import ApiError, ConflictError, GoneError, UnpaidError

FRESH_SECONDS = 300
"""For this long, an uncollected result may answer a call that does not name it by its key."""


class ExistingClaim(Struct, frozen=True):
    """An earlier claim of the same payer that has something in common with this attempt."""

    claim: Claim
    same: Literal["payment", "key", "request"]
    """What it has in common. "request" is the same fingerprint, and nothing delivered yet."""
    row: Claim
    """The row that has it in common: the claim itself, or an alias of it."""
    is_held: bool = False
    """A live attempt is working on it."""
    is_awaited: bool = False
    """A connected client is waiting for its answer."""
    is_old: bool = False
    """Its result was stored over FRESH_SECONDS ago."""


class Buy(Struct, frozen=True):
    """A new purchase: charge this payment."""


class Replay(Struct, frozen=True):
    """Answer with the stored result. This payment is not charged."""

    existing: ExistingClaim


class Join(Struct, frozen=True):
    """Wait for the attempt that is working on the claim. This payment is not charged."""

    existing: ExistingClaim


class Resume(Struct, frozen=True):
    """Finish what the claim lacks: its settlement, a fresh run or both. This payment is not
    charged."""

    existing: ExistingClaim


class Reject(Struct, frozen=True):
    """Answer with an error. This payment is not charged."""

    error: ApiError
    existing: ExistingClaim | None = None
    """The claim that the error tells of."""


Decision = Buy | Replay | Join | Resume | Reject


class SettlementRefusedError(UnpaidError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, f"The payment could not be settled: {reason}.")


class RefundDueError(ApiError):
    def __init__(self, claim: Claim, reason: str = "We could not fill this order.") -> None:
        fate = {"refund_due": "is due a refund", "refunded": f"was refunded in {claim.refund_tx}"}
        fate_now = fate.get(claim.state, "is due a refund if it arrives")
        super().__init__("refund_due", f"{reason} Payment {claim.id} {fate_now}.")
        self.tx = claim.tx


def decide(found: Sequence[ExistingClaim], order: Order, attempt: Attempt) -> Decision:
    """Pure. `found` has the same payment first, then the same key, then the same request."""
    existing = next((each for each in found if _covers(each, order, attempt)), None)
    if existing is None:
        return Buy()
    claim, runs_again = existing.claim, _is_stale(existing, attempt) and existing.claim.reruns_left
    if error := _entitlement_error(existing, order, attempt) or _claim_error(claim):
        return Reject(error, existing)
    if claim.pruned_at and not runs_again:
        gone = GoneError("result_pruned", "This result was paid for, but is no longer kept.")
        return Reject(gone, existing)
    if existing.is_held:
        return Join(existing)
    if claim.stored_at and claim.state in ("paid", "lost") and not runs_again:
        return Replay(existing)
    return Resume(existing)


def _covers(existing: ExistingClaim, order: Order, attempt: Attempt) -> bool:
    """Whether the attempt is a retry of this claim, and not a purchase of its own."""
    claim = existing.claim
    if claim.state == "unexplained":  # If it has only just come, `add_paid` may explain it.
        return False
    if claim.state == "void":
        # It bought nothing, so a payment that was only an alias of it is free to pay now.
        return existing.same == "payment" and existing.row.state != "alias"
    if existing.same != "request" or attempt.claim_id == claim.id:  # It waits for this very one.
        return True
    # Two different keys are two purchases, and so are two calls that are both connected.
    if (claim.idempotency and attempt.idempotency) or existing.is_awaited:
        return False
    # What is not run again, such as a top-up, has had its effect, unless it is a secret.
    return not _is_stale(existing, attempt) or bool(claim.reruns_left) or order.secret


def _is_stale(existing: ExistingClaim, attempt: Attempt) -> bool:
    """Whether its result was never collected, and is now gone or too old for this attempt."""
    claim = existing.claim
    is_named = attempt.idempotency is not None and attempt.idempotency == claim.idempotency
    return not claim.delivered_at and bool(claim.pruned_at or (existing.is_old and not is_named))


def _entitlement_error(existing: ExistingClaim, order: Order, attempt: Attempt) -> ApiError | None:
    """Why this attempt may not have the claim's result, if it may not."""
    if attempt.claim_id == existing.claim.id:  # It made the claim, or has passed these checks.
        return None
    # Anyone can copy a settled payment from the chain, so without the key they learn nothing.
    has_key = attempt.idempotency is not None and attempt.idempotency == existing.row.idempotency
    if existing.same == "payment" and not has_key:
        return used_payment_error()
    if existing.same != "request" and existing.claim.fingerprint != order.fingerprint:
        if existing.same == "key":
            return key_reused_error()
        return ConflictError("payment_reused", "This payment has bought another request.")
    if existing.same == "payment" and order.secret:
        return ConflictError(
            "fresh_payment_required",
            "A used payment never returns a secret. Sign a new one with the same wallet and "
            "send the same request: if the first answer was lost, it is not charged.",
        )
    return None


def key_reused_error() -> ApiError:
    return ConflictError("key_reused", "This Idempotency-Key belongs to another request.")


def used_payment_error() -> ApiError:
    return ConflictError(
        "key_required",
        "This payment has been used. Repeat the first call's Idempotency-Key, or sign a new "
        "payment with the same wallet: it is not charged if this request's result is owed.",
    )


def _claim_error(claim: Claim) -> ApiError | None:
    """Why the claim will never give a result, if it will not."""
    if claim.state == "void":
        return SettlementRefusedError("invalid_transaction_state")
    if claim.failures >= MAX_FAILURES:
        return RefundDueError(claim)
    return None
