"""Turns unspent credit into refunds that are due to the wallets that paid for it."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, select, update

from app.hashing import hashed
from app.payments.claim import MAX_FAILURES, Claim
from app.payments.credit.accounts import grant
from app.payments.decision import key_reused_error
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.store.marks import read_mark, write_mark
from app.store.tables import accounts, claims, grants
from tollbox.contract.errors import ConflictError
from tollbox.contract.money import UNITS_PER_DOLLAR, dollars

WITHDRAWAL = "withdrawal"
"""The network and the product of a claim that stands for credit on its way back."""
LEAST = 100_000
"""For each wallet, since we pay the gas of each refund."""
_SEED = "withdrawal ids"
_g = grants.c

Parts = dict[str, int]
"""By the id of a grant, what is left of it."""


def unspent(connection: Connection, account: str, *, confirmed: bool = False) -> dict[str, Parts]:
    """By wallet, the credit that it paid for. The oldest credit is spent first."""
    held = select(accounts.c.balance).where(accounts.c.id == account).with_for_update()
    left = connection.execute(held).scalar_one()
    is_paid = (c.id == _g.claim) & (c.state == "paid")
    is_paid = is_paid & c.check_at.is_(None) if confirmed else is_paid
    added = select(_g.id, _g.amount - _g.withdrawn, c.payer).outerjoin(claims, is_paid)
    newest = added.where(_g.account == account, _g.amount > _g.withdrawn)
    found: dict[str, Parts] = {}
    for grant_id, amount, wallet in connection.execute(newest.order_by(_g.created_at.desc())):
        if wallet and left > 0:
            found.setdefault(wallet, {})[grant_id] = min(left, amount)
        left -= amount
    return found


def earlier(connection: Connection, account: str, wanted: int | None, key: str) -> list[Claim]:
    """The withdrawal that was made with this Idempotency-Key. Raises ApiError."""
    theirs = select(claims).join(grants, _g.claim == c.id).where(_g.account == account)
    same = theirs.where(c.idempotency == _scoped(account, key)).order_by(c.created_at)
    made = rows.read(connection, same)
    if any(each.fingerprint != repr(wanted) for each in made):
        raise key_reused_error()
    return made


def withdraw(
    connection: Connection, account: str, wanted: int | None, key: str | None, room: int
) -> list[Claim]:
    """Of `wanted`, or of all that can go back, if that is within the `room` that the refund wallet
    has. Raises ApiError, and must then be rolled back."""
    # Until a payment is confirmed, a reorg could take back what we would refund.
    by_wallet = unspent(connection, account, confirmed=True)
    if key and (made := earlier(connection, account, wanted, key)):
        return made
    sums = {wallet: sum(parts.values()) for wallet, parts in by_wallet.items()}
    amount = wanted or sum(_shares(sums, sum(sums.values())).values())
    shares = _shares(sums, min(amount, room))
    if not shares or sum(shares.values()) != amount:
        raise _cannot_withdraw(sums, room)
    asked: dict[str, Any] = {
        "idempotency": key and _scoped(account, key),
        "fingerprint": repr(wanted),
    }
    return [
        add(connection, account, wallet, share, by_wallet[wallet], **asked)
        for wallet, share in shares.items()
    ]


def withdraw_all(connection: Connection, account: str) -> list[Claim]:
    """For an account that has been closed, whether or not the refund wallet has room."""
    return [
        add(connection, account, wallet, sum(parts.values()), parts)
        for wallet, parts in unspent(connection, account).items()
    ]


def next_ids(connection: Connection, account: str) -> Iterator[str]:
    """Of the account's coming withdrawals. A restored ledger makes the same ones again, and so
    finds their refunds on the chain. To others they are random, like the grant that seeds them."""
    its = select(_g.id, _g.claim).where(_g.account == account).order_by(_g.created_at, _g.id)
    found = connection.execute(its).all()
    used, seed = {each.claim for each in found}, found[0].id + (read_mark(connection, _SEED) or "")
    ids = (hashed(f"{seed} {number}")[:32] for number in itertools.count())
    return (each for each in ids if each not in used)


def forget_ids(connection: Connection) -> None:
    """After a restore, since withdrawals that it could not place may have used the coming ones."""
    write_mark(connection, _SEED, secrets.token_hex(16))


def add(
    connection: Connection,
    account: str,
    wallet: str,
    amount: int,
    parts: Parts,
    *,
    claim_id: str | None = None,
    idempotency: str | None = None,
    fingerprint: str = "",
) -> Claim:
    """Takes `amount` from the account's `parts`, and makes it due to the wallet."""
    left = amount
    for grant_id, part in parts.items():
        taken = update(grants).values(withdrawn=_g.withdrawn + min(left, part))
        connection.execute(taken.where(_g.id == grant_id))
        left = max(0, left - part)
    paid_from = select(c.from_block).join(grants, _g.claim == c.id).where(_g.id.in_(parts))
    claim = Claim(
        id=(claim_id := claim_id or next(next_ids(connection, account))),
        network=WITHDRAWAL,
        asset=account,
        payer=wallet,
        nonce=claim_id,
        amount=amount,
        product=WITHDRAWAL,
        fingerprint=fingerprint,
        idempotency=idempotency,
        state="refund_due",
        created_at=time.time(),
        from_block=connection.scalar(paid_from.order_by(c.from_block)),
        failures=MAX_FAILURES,
    )
    rows.add(connection, claim)
    grant(connection, account, -amount, claim.id)
    return claim


def _scoped(account: str, key: str) -> str:
    """The claim's payer is a wallet, whose own purchases may have the same key."""
    return hashed(f"{account} {key}")


def _shares(sums: dict[str, int], amount: int) -> dict[str, int]:
    """As much of `amount` as can be split among the wallets."""
    shares = {}
    for wallet in sorted(sums, key=sums.__getitem__, reverse=True):
        if (share := min(amount, sums[wallet])) >= LEAST:
            shares[wallet], amount = share, amount - share
    return shares


def _cannot_withdraw(sums: dict[str, int], room: int) -> ConflictError:
    now, own = (sum(_shares(sums, most).values()) for most in (room, sum(sums.values())))
    why = (
        f"Each wallet must get at least ${dollars(LEAST)}. Gifts, credit that running calls have "
        "reserved, and top-ups of the last half minute do not count."
        if now == own
        else f"Of your ${dollars(own)}, this server can send no more today. Your credit is kept."
    )
    message = f"You can withdraw ${dollars(now)} now. {why}"
    return ConflictError("cannot_withdraw", message, withdrawable=now / UNITS_PER_DOLLAR)
