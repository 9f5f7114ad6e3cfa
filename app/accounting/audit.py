"""Compares the ledger with the chain, and each credit account with its history."""

import time
from collections.abc import Iterator

from eth_utils.address import to_checksum_address
from sqlalchemy import Connection, func, select

from app.accounting.totals import TOTALS
from app.chain.reader import Chain
from app.chain.usdc import TRANSFER, USED, address_topic
from app.payments.claim import RECEIVED
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.tables import accounts, claims, grants
from app.units import dollars


async def audit(database: Database, chain: Chain, payee: str) -> list[str]:
    """Every difference between the ledger and the chain, and within the credit accounts."""
    ours = c.network == chain.network.caip2
    started = time.time()
    last = await chain.number("eth_blockNumber")
    [(first,)] = await database.rows(select(func.min(c.from_block)).where(ours))
    arrived = await _transfers(chain, payee, max(0, last - 2000) if first is None else first, last)
    differences = []
    columns = (c.id, c.payer, c.nonce, c.amount, c.state, c.tx, c.paid_at, c.delivered_at)
    for claim in await database.rows(select(*columns).where(ours)):
        transfer = arrived.pop((claim.payer, claim.nonce), None)
        if claim.state in RECEIVED and transfer != (claim.tx, claim.amount):
            if claim.paid_at < started:  # A later one is in a block that was not scanned.
                differences.append(f"{claim.id} is paid, but the chain has no such transfer")
        elif claim.state not in RECEIVED and transfer:
            differences.append(f"{claim.id} is {claim.state}, but {transfer[0]} paid it")
        elif claim.state != "alias" and not transfer and claim.delivered_at:
            differences.append(f"{claim.id} was served, but is {claim.state}")
    for (payer, _), (tx, amount) in arrived.items():
        sender = to_checksum_address(payer)
        differences.append(f"{tx} brought ${dollars(amount)} from {sender}, and bought nothing")
    return differences + await database.read(lambda db: list(_credit_differences(db)))


async def _transfers(
    chain: Chain, payee: str, first: int, last: int
) -> dict[tuple[str, str], tuple[str, int]]:
    """(transaction, amount) by (payer, nonce). A plain transfer's place stands in for a nonce."""
    found = {}
    async for log in chain.logs([TRANSFER, None, address_topic(payee)], first, last):
        tx, index = log["transactionHash"], int(log["logIndex"], 16)
        receipt = await chain.receipt(tx) or {"logs": []}
        nonces = (
            each["topics"][2]
            for each in receipt["logs"]
            if int(each["logIndex"], 16) == index - 1
            and (each["address"], each["topics"][:1]) == (log["address"], [USED])
        )
        if amount := int(log["data"], 16):  # Spam comes as transfers of nothing.
            found[f"0x{log['topics'][1][-40:]}", next(nonces, f"{tx}/{index}")] = (tx, amount)
    return found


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
    backed = (c.id == grants.c.claim) & (c.amount == grants.c.amount) & TOTALS["revenue"]
    unbacked = select(grants.c.account).outerjoin(claims, backed)
    for account in connection.scalars(unbacked.where(grants.c.claim.is_not(None), c.id.is_(None))):
        yield f"{account} has credit that no payment backs"
