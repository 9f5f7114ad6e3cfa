"""Returns the money of work that was paid for and never done. Every replica runs these."""

import time

from app.payments.channel.channel_rows import CHANNEL
from app.payments.claim import MAX_FAILURES
from app.payments.credit.accounts import CREDIT
from app.payments.ledger.claims import Ledger
from app.payments.ledger.rows import c


async def return_abandoned(ledger: Ledger) -> None:
    """Credit and vouchers go back as soon as the server that held their claim is dead."""
    for claim in await ledger.unattended(c.holder.is_not(None) & c.network.in_((CREDIT, CHANNEL))):
        await ledger.release(claim, claim.holder)


async def refund_uncollected(ledger: Ledger, seconds: float) -> None:
    """A wallet's payment waits `seconds` for its retry, and is then due a refund."""
    undone = c.delivered_at.is_(None) & c.stored_at.is_(None) & (c.state == "paid")
    for claim in await ledger.unattended(undone & (c.created_at < time.time() - seconds)):
        await ledger.release(claim, claim.holder, failures=MAX_FAILURES)
