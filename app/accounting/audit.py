"""Compares the ledger with the chain, and each credit account with its history."""

import time
from collections.abc import AsyncIterator, Iterator

from eth_utils.address import to_checksum_address
from msgspec import Struct
from sqlalchemy import Connection, func, select, update

from app.accounting.channels import channel_differences
from app.accounting.refunds import signed_refund
from app.accounting.scan import Progress, Scan, note_unclaimed
from app.accounting.totals import TOTALS
from app.accounting.transfers import received
from app.chain.reader import Chain
from app.hashing import hashed
from app.payments.claim import RECEIVED
from app.payments.credit.withdrawals import WITHDRAWAL
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.marks import read_mark, write_mark
from app.store.tables import accounts, claims, grants, refunds
from tollbox.contract.money import dollars
from tollbox.contract.x402.escrow import ESCROW

# A payment this young may be ahead of the blocks that were read, or the ledger behind them.
_RECENT_SECONDS = 60


class Finding(Struct, frozen=True):
    id: str
    """An unexplained claim's own id. Any other finding that changes gets a new one."""
    text: str


async def audit(
    database: Database, chain: Chain, payee: str, say: Progress = lambda _: None
) -> list[Finding]:
    """Every difference between the ledger and the chain, and within the credit accounts, but for
    those that the operator has closed."""
    texts = [each async for each in _payment_differences(database, chain, payee, say)]
    texts += [each async for each in channel_differences(database, chain)]
    texts += [each async for each in _refund_differences(database, chain)]

    def read(connection: Connection) -> list[Finding]:
        found = [Finding(hashed(it)[:8], it) for it in (*texts, *_credit_differences(connection))]
        still_open = (each for each in found if read_mark(connection, f"closed {each.id}") is None)
        return [*_unexplained(connection), *still_open]

    return await database.read(read)


def close(connection: Connection, finding: Finding) -> None:
    write_mark(connection, f"closed {finding.id}", finding.text)


async def refunded_in(chain: Chain, tx: str, wallet: str, from_block: int | None) -> int:
    """What a transaction from that block on gave the wallet, but for its own money."""
    receipt = await chain.receipt(tx)
    if receipt is None or int(receipt["blockNumber"], 16) < (from_block or 0):
        return 0
    sums = received(chain, receipt, wallet)
    return sums.total() - sums[wallet] - sums[ESCROW.lower()]


async def _payment_differences(
    database: Database, chain: Chain, payee: str, say: Progress
) -> AsyncIterator[str]:
    recent, last = time.time() - _RECENT_SECONDS, await chain.height(fresh=True)
    transfers = await Scan(database, chain, payee, say).transfers(last)
    arrived = {(each.payer, each.nonce): each for each in transfers}
    columns = (c.id, c.payer, c.nonce, c.amount, c.state, c.tx, c.paid_at, c.delivered_at)
    ours = (c.network == chain.network.caip2) & (c.state != "alias")
    for claim in await database.rows(select(*columns, c.created_at).where(ours)):
        transfer = arrived.pop((claim.payer, claim.nonce), None)
        is_shown = transfer and (transfer.tx, transfer.amount) == (claim.tx, claim.amount)
        if claim.state in RECEIVED and not is_shown:
            if transfer or claim.paid_at < recent or not await _is_after(chain, claim.tx, last):
                yield f"{claim.id} is paid, but the chain has no such transfer"
        elif claim.state not in RECEIVED and transfer:
            if claim.state != "pending" or claim.created_at < recent:
                yield f"{claim.id} is {claim.state}, but {transfer.tx} paid it"
        elif not transfer and claim.delivered_at:
            yield f"{claim.id} was served, but is {claim.state}"
    await database.write(lambda db: note_unclaimed(db, chain.network, arrived.values(), None))


async def _is_after(chain: Chain, tx: str, block: int) -> bool:
    """A node may give a receipt before it counts that block."""
    receipt = await chain.receipt(tx)
    return receipt is not None and int(receipt["blockNumber"], 16) > block


def _unexplained(connection: Connection) -> Iterator[Finding]:
    found = select(c.id, c.tx, c.amount, c.payer).where(TOTALS["unexplained"])
    for claim_id, tx, amount, payer in connection.execute(found.order_by(c.created_at)):
        sender = to_checksum_address(payer)
        said = f"{tx or 'a payment'} brought ${dollars(amount)} from {sender}, and bought nothing"
        yield Finding(claim_id, said)


async def _refund_differences(database: Database, chain: Chain) -> AsyncIterator[str]:
    """The chain is asked about the refund wallet's refunds until it agrees, and about the others
    each time."""
    sent = select(c.id, c.payer, c.amount, c.refund_tx, c.from_block, refunds.c.proof)
    sent = sent.add_columns(refunds.c.audited_tx).outerjoin(refunds, refunds.c.claim == c.id)
    left: dict[tuple[str, str], int] = {}
    for refund in await database.rows(sent.where(TOTALS["refunded"]).order_by(c.created_at)):
        if refund.proof is None:
            if (both := (refund.refund_tx, refund.payer)) not in left:
                left[both] = await refunded_in(chain, *both, refund.from_block)
            left[both] -= refund.amount
            is_right = left[both] >= 0
        else:
            signed = signed_refund(refund.proof)
            is_right = (signed.payee, signed.value) == (refund.payer, refund.amount)
            if is_right and refund.audited_tx != refund.refund_tx:
                receipt = await chain.receipt(refund.refund_tx)
                if is_right := bool(receipt and chain.paid_in(receipt, signed)):
                    this = update(refunds).where(refunds.c.claim == refund.id)
                    await database.change(this, audited_tx=refund.refund_tx)
        if not is_right:
            yield f"{refund.id} is refunded, but the chain has no such refund"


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
    is_left = grants.c.claim.is_not(None) & (grants.c.amount != grants.c.withdrawn)
    for account in connection.scalars(unbacked.where(is_left, c.id.is_(None))):
        yield f"{account} has credit that no payment backs"
