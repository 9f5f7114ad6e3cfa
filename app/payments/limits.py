"""When a purchase may start work, and what its free retries may cost this server."""

import time

from app.concurrency import RateLimiter
from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.order import Order
from app.units import MIB
from tollbox.contract.errors import TooManyError, UnavailableError

REPLAY_BYTES = 64 * MIB
_LARGE_RESULT = 256 * 1024
_LEASE_MARGIN = 120


def try_again(code: str, cause: str) -> UnavailableError:
    advice = "Send it again, with its Idempotency-Key or a new payment: it is not charged twice."
    return UnavailableError(code, f"{cause} {advice}")


class Limits:
    """Each check raises ApiError."""

    def __init__(self, settle_seconds: float) -> None:
        self.is_open = True
        self._lease_seconds = 2 * settle_seconds + _LEASE_MARGIN
        self._retries = RateLimiter(burst=200, per_second=0.1)
        self._resubmissions = RateLimiter(burst=5, per_second=0.2)
        self._loading: dict[Attempt, int] = {}
        self._unread: dict[Attempt, tuple[str, int]] = {}

    def lease(self, order: Order) -> float:
        """The time after which an attempt that starts on `order` now may be taken over."""
        return time.time() + order.seconds + self._lease_seconds

    def check_may_start(self, attempt: Attempt) -> None:
        if not self.is_open:
            raise try_again("shutting_down", "This server is stopping.")
        self.check_connected(attempt)

    def check_connected(self, attempt: Attempt) -> None:
        if attempt.has_left:
            raise UnavailableError("client_gone", "The client disconnected.")

    def count_retry(self, claim: Claim) -> None:
        """Each retry with a fresh payment leaves a row in the ledger."""
        if not self._retries.take(claim.id):
            raise TooManyError("too_many_retries", "This purchase is retried too often.")

    def count_resubmission(self, claim: Claim) -> None:
        """Each try at an unsettled claim costs requests to the node and the settler."""
        if not self._resubmissions.take(claim.id):
            raise try_again("settlement_unknown", "The payment is still being watched for.")

    def hold_replay(self, attempt: Attempt, payer: str, size: int) -> None:
        """Counts a large result against all replays that are being loaded, until `release_memory`,
        and against those of its payer that are being read, until `release`."""
        self.check_connected(attempt)
        if size > _LARGE_RESULT and attempt not in self._unread:
            theirs = sum(held for whose, held in self._unread.values() if whose == payer)
            if theirs >= REPLAY_BYTES or sum(self._loading.values()) >= REPLAY_BYTES:
                raise try_again("busy", "Too many large results are being sent.")
            self._loading[attempt], self._unread[attempt] = size, (payer, size)

    def release_memory(self, attempt: Attempt) -> None:
        self._loading.pop(attempt, None)

    def release(self, attempt: Attempt) -> None:
        self.release_memory(attempt)
        self._unread.pop(attempt, None)
