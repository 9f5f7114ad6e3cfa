"""What the operator may change about a payment. What they say of money is checked on the chain."""

import time

from sqlalchemy import Connection, func, select

from app.accounting.audit import refunded_in
from app.accounting.totals import is_being_refunded
from app.chain.reader import Chain
from app.payments.channel import channel_rows
from app.payments.claim import MAX_FAILURES, Claim
from app.payments.credit.accounts import CREDIT, take_back
from app.payments.credit.credit_payment import CreditFunds
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import claims
from tollbox.contract.errors import ConflictError, MissingError
from tollbox.contract.money import dollars


def find(connection: Connection, name: str) -> Claim:
    """By its id, its run's id or its transaction, and locked. Raises ApiError."""
    name = name.strip().lower().removeprefix("exec_")
    named = select(claims).where((c.id == name) | (c.tx == name)).with_for_update()
    if len(found := rows.read(connection, named)) > 1:
        ids = ", ".join(each.id for each in found)
        raise ConflictError("ambiguous", f"{name} paid several claims, so name one: {ids}")
    if not found:
        raise MissingError("not_found", f"there is no claim {name}")
    return found[0]


def refund(connection: Connection, name: str) -> Claim:
    """Gives credit back, and makes any other payment due a refund. Raises ApiError."""
    claim = find(connection, name)
    if claim.state not in ("paid", "unexplained"):
        raise _refusal(f"{claim.id} cannot be refunded: it is {claim.state}")
    if claim.holder and (claim.lease_until or 0) > time.time():
        raise _refusal(f"{claim.id} is being worked on: try again when its call is over")
    if claim.network == CREDIT:
        CreditFunds().give_back(connection, claim)
        return rows.transition(connection, claim.id, "returned", holder=None) or claim
    channel = channel_rows.find(connection, claim.asset)
    if channel and channel.config.payer != claim.payer:  # That key may have been thrown away.
        raise _refusal(f"{claim.id} was signed for {channel.config.payer}: pay that wallet by hand")
    if gone := take_back(connection, claim.id):
        raise _refusal(
            f"${dollars(gone)} of the credit that {claim.id} bought is spent or withdrawn"
        )
    return give_up(connection, claim.id) or claim


def give_up(connection: Connection, claim_id: str) -> Claim | None:
    return rows.transition(connection, claim_id, "given_up", holder=None, failures=MAX_FAILURES)


def keep(connection: Connection, name: str) -> bool:
    """Notes that an unexplained payment is owed to nobody. False if `name` is not one."""
    return bool(rows.transition(connection, name, "kept", delivered_at=time.time()))


async def note_refunded(database: Database, chain: Chain, name: str, tx: str) -> None:
    """Notes a refund by hand, if the chain shows it. Raises ApiError."""

    def write(connection: Connection) -> None:
        lock_for_transaction(connection, "refunds")
        if is_being_refunded(connection, claim.id):
            raise _refusal(f"the refund wallet has signed the refund for {claim.id}")
        others = select(func.sum(c.amount)).where(c.refund_tx == tx, c.payer == claim.payer)
        left = sent - int(connection.scalar(others.where(c.id != claim.id)) or 0)
        if left < claim.amount:
            raise _refusal(
                f"{claim.payer} is due ${dollars(claim.amount)}, but on the chain, {tx} has "
                f"${dollars(max(0, left))} for it, sent since its payment and for no other claim"
            )
        rows.transition(connection, claim.id, "refund_missing")  # To correct its transaction.
        if not rows.transition(connection, claim.id, "refunded", refund_tx=tx, check_at=None):
            raise _refusal(f"{claim.id} is no longer due a refund")

    claim, tx = await database.write(lambda db: find(db, name)), tx.lower()
    if claim.state not in ("refund_due", "refunded"):
        raise _refusal(f"{claim.id} is not due a refund: it is {claim.state}")
    sent = await refunded_in(chain, tx, claim.payer, claim.from_block)
    await database.write(write)


def _refusal(message: str) -> ConflictError:
    return ConflictError("refused", message)
