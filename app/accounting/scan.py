"""Follows the transfers to the payee, so that the ledger has a claim for all money that arrives."""

import secrets
import time
from collections.abc import Callable, Iterable

import structlog
from sqlalchemy import Connection, delete, func, insert, select

from app.accounting.transfers import Transfer, read_transfers
from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.payments.claim import Claim
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import checkpoints, transfers
from tollbox.contract.x402.escrow import ESCROW
from tollbox.contract.x402.networks import Network
from tollbox.contract.x402.usdc import address_topic

log = structlog.get_logger()

_CHECKPOINT_SECONDS = 10
# How far back it reads for a ledger that has no payment yet.
_UNUSED_LEDGER_SECONDS = 600

Progress = Callable[[str], None]


class Scan:
    def __init__(
        self, database: Database, chain: Chain, payee: str, say: Progress = lambda _: None
    ) -> None:
        self._database, self._chain, self._payee, self._say = database, chain, payee.lower(), say

    async def advance(self) -> None:
        """Reads on from the checkpoint for a few seconds."""
        try:
            await self._step(await self._resume(), await self._chain.scan_start())
        except ChainError as error:
            log.warning("scan_failed", reason=str(error))

    async def transfers(self, last: int) -> list[Transfer]:
        """All since the ledger's first payment. The newest blocks are never checkpointed."""
        settled, start = min(last, await self._chain.scan_start()), await self._resume()
        while start <= settled:
            if (start := await self._step(start, settled)) <= settled:
                self._say(
                    f"Read the chain up to block {start - 1}; {last - start + 1} blocks to go."
                )
        stored = select(*(transfers.c[name] for name in Transfer.__struct_fields__))
        older = await self._database.rows(stored.where(transfers.c.payee == self._payee))
        newest, _ = await self._read(start, last, float("inf"))
        return [*(Transfer(*row) for row in older), *newest]

    async def _resume(self) -> int:
        """The block after the checkpoint, whose hash vouches for all before it; else the block of
        the first payment, or a recent one."""
        ours = select(checkpoints).where(checkpoints.c.payee == self._payee)
        for checkpoint in await self._database.rows(ours):
            if await self._hash(checkpoint.block) == checkpoint.block_hash:
                return int(checkpoint.block) + 1
            self._say("The chain has changed since the last audit, so it is read from the start.")
            await self._database.write(self._forget)
        first = select(func.min(c.from_block)).where(c.network == self._chain.network.caip2)
        block: int | None = (await self._database.rows(first))[0][0]
        return await self._chain.block_before(_UNUSED_LEDGER_SECONDS) if block is None else block

    def _forget(self, connection: Connection) -> None:
        for table in (transfers, checkpoints):
            connection.execute(delete(table).where(table.c.payee == self._payee))

    async def _read(self, start: int, last: int, seconds: float) -> tuple[list[Transfer], int]:
        between = [None, address_topic(self._payee)]
        return await read_transfers(self._database, self._chain, between, start, last, seconds)

    async def _step(self, start: int, last: int) -> int:
        """Reads up to a new checkpoint. Returns the block to go on from."""

        def write(connection: Connection) -> None:
            lock_for_transaction(connection, "audit")
            for each in found:
                key = {"payee": self._payee, "payer": each.payer, "nonce": each.nonce}
                connection.execute(delete(transfers).filter_by(**key))  # Two scans may overlap.
                connection.execute(insert(transfers).values(tx=each.tx, amount=each.amount, **key))
            connection.execute(delete(checkpoints).filter_by(payee=self._payee))
            connection.execute(insert(checkpoints).values((self._payee, after - 1, block_hash)))
            note_unclaimed(connection, self._chain.network, found, start)

        found, after = await self._read(start, last, _CHECKPOINT_SECONDS)
        if after > start:
            block_hash = await self._hash(after - 1)
            await self._database.write(write)
        return after

    async def _hash(self, block: int) -> str:
        found = await self._chain.ask("eth_getBlockByNumber", hex(block), False)
        return str(found["hash"]) if found else ""


def note_unclaimed(
    connection: Connection, network: Network, arrived: Iterable[Transfer], from_block: int | None
) -> None:
    """Makes a debt of each transfer that paid for nothing that the ledger knows of."""
    for each in sorted(arrived, key=lambda it: it.payer):  # The order in which locks are taken.
        if each.payer == ESCROW.lower():  # It pays out what channels owe.
            continue
        same = select(c.id, c.state).where(c.nonce == each.nonce, c.payer == each.payer)
        if (claim := connection.execute(same).first()) and claim.state != "alias":
            continue
        lock_for_transaction(connection, each.payer)
        paid = Claim(
            id=secrets.token_hex(16),
            network=network.caip2,
            asset=network.usdc.lower(),
            payer=each.payer,
            nonce=each.nonce,
            amount=each.amount,
            product="transfer",
            fingerprint="",
            state="unexplained",
            created_at=time.time(),
            from_block=from_block,
            tx=each.tx,
            paid_at=time.time(),
        )
        if alias := connection.execute(same).first():
            money = {
                name: getattr(paid, name) for name in ("amount", "from_block", "tx", "paid_at")
            }
            rows.transition(connection, alias.id, "paid_twice", **money)
        else:
            rows.add(connection, paid)
