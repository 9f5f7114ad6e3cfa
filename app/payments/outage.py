"""What a buyer is told while payments cannot be taken. The cause is the operator's to read."""

import structlog

from tollbox.contract.errors import UnavailableError

log = structlog.get_logger()

NO_SETTLEMENT = (
    "Payments from a wallet cannot be taken just now. Calls with an API key that has credit still "
    "work; otherwise try again in a few minutes."
)


def cannot_settle(cause: str) -> UnavailableError:
    log.warning("cannot_settle", reason=cause)
    return UnavailableError("cannot_settle", f"Nothing was charged. {NO_SETTLEMENT}")
