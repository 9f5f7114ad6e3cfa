"""Compares the ledger with the chain, and each credit account with its history."""

import time
from collections.abc import Iterator

import msgspec
from eth_utils.address import to_checksum_address
from sqlalchemy import Connection, func, select, update

from app.accounting.channels import channel_differences
from app.accounting.scan import Progress, Scan
from app.accounting.totals import TOTALS
from app.chain.escrow import ESCROW
from app.chain.reader import Chain
from app.payments.claim import RECEIVED
from app.payments.credit.withdrawals import WITHDRAWAL
from app.payments.ledger.rows import c
from app.payments.settlers.settler import Proof
from app.store.db import Database
from app.store.tables import accounts, claims, grants, refunds
from app.units import dollars

# A payment this young may be ahead of the blocks that were read, or the ledger behind them.
_RECENT_SECONDS = 60


async def audit(
    database: Database, chain: Chain, payee: str, say: Progress = lambda _: None
) -> list[str]:
    """Every difference between the ledger and the chain, and within the credit accounts."""
    ours, recent = c.network == chain.network.caip2, time.time() - _RECENT_SECONDS
    last = await chain.number("eth_blockNumber")
    [(first,)] = await database.rows(select(func.min(c.from_block)).where(ours))
    first = max(0, last - 2000) if first is None else first
    arrived = await Scan(database, chain, payee, say).transfers(first, last)
    differences = []
    columns = (c.id, c.payer, c.nonce, c.amount, c.state, c.tx, c.paid_at, c.delivered_at)
    for claim in await database.rows(select(*columns, c.created_at).where(ours)):
        transfer = arrived.pop((claim.payer, claim.nonce), None)
        if claim.state in RECEIVED and transfer != (claim.tx, claim.amount):
            if transfer or claim.paid_at < recent or not await _is_after(chain, claim.tx, last):
                differences.append(f"{claim.id} is paid, but the chain has no such transfer")
        elif claim.state not in RECEIVED and transfer:
            if claim.state != "pending" or claim.created_at < recent:
                differences.append(f"{claim.id} is {claim.state}, but {transfer[0]} paid it")
        elif claim.state != "alias" and not transfer and claim.delivered_at:
            differences.append(f"{claim.id} was served, but is {claim.state}")
    for (payer, _), (tx, amount) in arrived.items():
        if (sender := to_checksum_address(payer)) != ESCROW:  # It pays out what channels owe.
            differences.append(f"{tx} brought ${dollars(amount)} from {sender}, and bought nothing")
    differences += [each async for each in channel_differences(database, chain)]
    differences += await _refund_differences(database, chain)
    return differences + await database.read(lambda db: list(_credit_differences(db)))


async def _is_after(chain: Chain, tx: str, block: int) -> bool:
    """With Flashblocks, a receipt comes before the node counts its block."""
    receipt = await chain.receipt(tx)
    return receipt is not None and int(receipt["blockNumber"], 16) > block


async def _refund_differences(database: Database, chain: Chain) -> list[str]:
    """Of the refunds that the refund wallet sent. The chain is asked about each until it agrees."""
    sent = select(c.id, c.payer, c.amount, c.refund_tx, refunds.c.proof, refunds.c.audited_tx)
    sent = sent.join(refunds, refunds.c.claim == c.id).where(c.state == "refunded")
    differences = []
    for refund in await database.rows(sent):
        signed = msgspec.msgpack.decode(refund.proof, type=Proof).authorization
        is_right = (signed.payee, signed.value) == (refund.payer, refund.amount)
        if is_right and refund.audited_tx != refund.refund_tx:
            receipt = await chain.receipt(refund.refund_tx)
            if is_right := bool(receipt and chain.paid_in(receipt, signed)):
                this = update(refunds).where(refunds.c.claim == refund.id)
                await database.change(this, audited_tx=refund.refund_tx)
        if not is_right:
            differences.append(f"{refund.id} is refunded, but the chain has no such refund")
    return differences


def _credit_differences(connection: Connection) -> Iterator[str]:
    given = select(grants.c.account, func.sum(grants.c.amount).label("amount"))
    granted = given.group_by(grants.c.account).subquery()
    used = select(c.payer, func.sum(c.amount).label("amount")).where(TOTALS["spent from credit"])
    spent = used.group_by(c.payer).subquery()
    expected = func.coalesce(granted.c.amount, 0) - func.coalesce(spent.c.amount, 0)
    wrong = (
        select(accounts.c.id, accounts.c.balance, expected)
        .outerjoin(granted, granted.c.account == accounts.c.id)
        .outerjoin(spent, spent.c.payer == accounts.c.id)
        .where(accounts.c.balance != expected)
    )
    for account, balance, right in connection.execute(wrong):
        yield f"{account} holds ${dollars(balance)}, but its history gives ${dollars(int(right))}"
    is_paid_in = (c.amount == grants.c.amount) & TOTALS["revenue"]
    is_paid_out = (c.amount == -grants.c.amount) & (c.network == WITHDRAWAL)
    backed = (c.id == grants.c.claim) & (is_paid_in | is_paid_out)
    unbacked = select(grants.c.account).outerjoin(claims, backed)
    for account in connection.scalars(unbacked.where(grants.c.claim.is_not(None), c.id.is_(None))):
        yield f"{account} has credit that no payment backs"
