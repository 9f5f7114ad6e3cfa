"""Turns unspent credit into refunds that are due to the wallets that paid for it."""

import secrets
import time

from sqlalchemy import Connection, select, update

from app.errors import ConflictError
from app.payments.claim import MAX_FAILURES, Claim
from app.payments.credit.accounts import grant
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.store.tables import accounts, claims, grants
from app.units import dollars

WITHDRAWAL = "withdrawal"
"""The network and the product of a claim that stands for credit on its way back."""
LEAST = 100_000
"""For each wallet, since we pay the gas of each refund."""
_g = grants.c


def _withdrawable(connection: Connection, account: str) -> dict[str, dict[str, int]]:
    """By wallet, what is left of each grant that it paid for. The oldest credit is spent first."""
    held = select(accounts.c.balance).where(accounts.c.id == account).with_for_update()
    left = connection.execute(held).scalar_one()
    # Until a payment is confirmed, a reorg could take back what we would refund.
    is_paid = (c.id == _g.claim) & (c.state == "paid") & c.check_at.is_(None)
    added = select(_g.id, _g.amount - _g.withdrawn, c.payer).outerjoin(claims, is_paid)
    newest = added.where(_g.account == account, _g.amount > _g.withdrawn)
    found: dict[str, dict[str, int]] = {}
    for grant_id, amount, wallet in connection.execute(newest.order_by(_g.created_at.desc())):
        if wallet and left > 0:
            found.setdefault(wallet, {})[grant_id] = min(left, amount)
        left -= amount
    return found


def withdraw(connection: Connection, account: str, wanted: int | None) -> list[Claim]:
    """Of `wanted`, or of all that can go back. Raises ApiError, and must then be rolled back."""
    by_wallet = _withdrawable(connection, account)
    sums = {wallet: sum(parts.values()) for wallet, parts in by_wallet.items()}
    most = sum(each for each in sums.values() if each >= LEAST)
    left, made = wanted or most, []
    for wallet in sorted(sums, key=sums.__getitem__, reverse=True):
        if (amount := min(left, sums[wallet])) >= LEAST:
            made.append(_refund(connection, account, wallet, amount, by_wallet[wallet]))
            left -= amount
    if left or not made:
        raise ConflictError(
            "cannot_withdraw",
            f"You can withdraw ${dollars(most)} now, and each wallet must get at least "
            f"${dollars(LEAST)}. Gifts, credit that running calls have reserved, and top-ups of "
            "the last half minute do not count.",
        )
    return made


def _refund(
    connection: Connection, account: str, wallet: str, amount: int, parts: dict[str, int]
) -> Claim:
    left = amount
    for grant_id, part in parts.items():
        taken = update(grants).values(withdrawn=_g.withdrawn + min(left, part))
        connection.execute(taken.where(_g.id == grant_id))
        left = max(0, left - part)
    paid_from = select(c.from_block).join(grants, _g.claim == c.id).where(_g.id == grant_id)
    claim = Claim(
        id=(claim_id := secrets.token_hex(16)),
        network=WITHDRAWAL,
        asset=account,
        payer=wallet,
        nonce=claim_id,
        amount=amount,
        product=WITHDRAWAL,
        fingerprint="",
        state="refund_due",
        created_at=time.time(),
        from_block=connection.scalar(paid_from),
        failures=MAX_FAILURES,
    )
    rows.add(connection, claim)
    grant(connection, account, -amount, claim.id)
    return claim
