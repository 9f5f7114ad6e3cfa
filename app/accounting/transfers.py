"""Reads transfers of USDC from the chain, each with the nonce that authorized it."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from app.chain.reader import Chain, Log
from app.chain.rpc import ChainError
from app.payments.ledger.rows import c
from app.store.db import Database
from tollbox.contract.x402.usdc import TRANSFER, USED

_LOOKED_UP_AT_ONCE = 1000


class Transfer(Struct, frozen=True):
    """Addresses are in lower case."""

    payer: str
    payee: str
    nonce: str
    """For a plain transfer, its transaction and its place there."""
    tx: str
    amount: int

    @property
    def is_authorized(self) -> bool:
        return "/" not in self.nonce


async def read_transfers(
    database: Database,
    chain: Chain,
    between: Sequence[object],
    start: int,
    last: int,
    seconds: float,
) -> tuple[list[Transfer], int]:
    """Reads for about `seconds`. `between` has the topics of the senders and of the receivers.
    Returns what it found, and the block to go on from."""
    found, deadline = [], time.monotonic() + seconds
    while start <= last and time.monotonic() < deadline:
        logs, start = await chain.some_logs([TRANSFER, *between], start, last)
        logs = [each for each in logs if int(each["data"], 16)]  # Spam moves nothing.
        known = await _claimed_nonces(database, logs)
        for log in logs:
            (payer, payee), tx = _parties(log), log["transactionHash"]
            nonce = known.get((payer, tx)) or await _nonce(chain, log)
            found.append(Transfer(payer, payee, nonce, tx, int(log["data"], 16)))
    return found, start


def received(chain: Chain, receipt: dict[str, Any] | None, payee: str) -> Counter[str]:
    """By sender, the USDC that a transaction brought `payee`."""
    sums: Counter[str] = Counter()
    for log in receipt["logs"] if receipt else ():
        is_usdc = log["address"].lower() == chain.network.usdc.lower()
        if is_usdc and log["topics"][:1] == [TRANSFER] and _parties(log)[1] == payee.lower():
            sums[_parties(log)[0]] += int(log["data"], 16)
    return sums


def _parties(log: Log) -> tuple[str, str]:
    return f"0x{log['topics'][1][-40:]}", f"0x{log['topics'][2][-40:]}"


async def _claimed_nonces(database: Database, logs: list[Log]) -> dict[tuple[str, str], str]:
    """By payer and transaction, where those name one transfer and one claim. It saves a request."""
    moved = Counter((_parties(log)[0], log["transactionHash"]) for log in logs)
    sent = sorted({tx for _, tx in moved})
    claimed: list[Any] = []
    for start in range(0, len(sent), _LOOKED_UP_AT_ONCE):
        some = c.tx.in_(sent[start : start + _LOOKED_UP_AT_ONCE])
        claimed += await database.rows(select(c.payer, c.tx, c.nonce).where(some))
    counts = Counter((payer, tx) for payer, tx, _ in claimed)
    return {
        (payer, tx): nonce
        for payer, tx, nonce in claimed
        if counts[payer, tx] == moved[payer, tx] == 1
    }


async def _nonce(chain: Chain, log: Log) -> str:
    tx, index = log["transactionHash"], int(log["logIndex"], 16)
    if (receipt := await chain.receipt(tx)) is None:
        raise ChainError(f"the RPC node has a log of {tx}, but not its receipt")
    nonces = (
        str(each["topics"][2])
        for each in receipt["logs"]
        if int(each["logIndex"], 16) == index - 1
        and (each["address"], each["topics"][:1]) == (log["address"], [USED])
    )
    return next(nonces, f"{tx}/{index}")
