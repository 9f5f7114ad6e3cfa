"""Whether a request may be answered from an earlier claim. Each check raises a RefusalError."""

from app.payments.claim import MAX_FAILURES, Claim
from app.payments.ledger import Earlier
from app.payments.order import Order
from app.refusals import ConflictError, GoneError, RefusalError


def check_entitled(earlier: Earlier, draft: Claim, order: Order) -> None:
    presented = earlier.presented
    if earlier.claim.fingerprint != order.fingerprint:
        if presented is None:
            raise ConflictError("key_reused", "This Idempotency-Key belongs to another request.")
        raise ConflictError("payment_reused", "This payment has bought another request.")
    if presented is None:
        return
    # A settled signature is public, so showing it proves little.
    if presented.idempotency not in (None, draft.idempotency):
        raise ConflictError("key_required", "Repeat the Idempotency-Key of the first call.")
    if order.secret:
        raise ConflictError(
            "fresh_payment_required",
            "A used payment never returns a secret. Sign a new one with the same wallet and "
            "send the same request: if the first answer was lost, it is not charged.",
        )


def check_collectable(claim: Claim) -> None:
    if claim.pruned_at:
        raise GoneError("result_pruned", "This result was paid for, but is no longer kept.")
    if claim.failures >= MAX_FAILURES:
        raise RefusalError(
            "refund_due", f"We failed {MAX_FAILURES} times. Payment {claim.id} is due a refund."
        )
