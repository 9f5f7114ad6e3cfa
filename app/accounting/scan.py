"""Reads the transfers to the payee from the chain, going on from where the last audit stopped."""

import time
from collections.abc import Callable

from sqlalchemy import Connection, delete, insert, select

from app.chain.reader import REORG_MARGIN, Chain, Log
from app.chain.rpc import ChainError
from app.chain.usdc import TRANSFER, USED, address_topic
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import checkpoints, transfers

_CHECKPOINT_SECONDS = 10

Transfers = dict[tuple[str, str], tuple[str, int]]
"""(transaction, amount) by (payer, nonce). A plain transfer's place stands in for a nonce."""

Progress = Callable[[str], None]


class Scan:
    def __init__(self, database: Database, chain: Chain, payee: str, say: Progress) -> None:
        self._database, self._chain, self._payee, self._say = database, chain, payee.lower(), say

    async def transfers(self, first: int, last: int) -> Transfers:
        """All from block `first` to block `last`. The newest blocks are never checkpointed."""
        start, settled = await self._resume(first), last - REORG_MARGIN
        while start <= settled:
            found, start = await self._read(start, settled, _CHECKPOINT_SECONDS)
            await self._save(found, start - 1)
            if start <= settled:
                self._say(
                    f"Read the chain up to block {start - 1}; {last - start + 1} blocks to go."
                )
        stored = await self._database.rows(
            select(transfers).where(transfers.c.payee == self._payee)
        )
        newest, _ = await self._read(start, last, float("inf"))
        return {(row.payer, row.nonce): (row.tx, row.amount) for row in stored} | newest

    async def _resume(self, first: int) -> int:
        """The block after the checkpoint, whose hash vouches for all before it; or else `first`."""
        ours = select(checkpoints).where(checkpoints.c.payee == self._payee)
        for checkpoint in await self._database.rows(ours):
            if await self._hash(checkpoint.block) == checkpoint.block_hash:
                return int(checkpoint.block) + 1
            self._say("The chain has changed since the last audit, so it is read from the start.")

        def forget(connection: Connection) -> None:
            for table in (transfers, checkpoints):
                connection.execute(delete(table).where(table.c.payee == self._payee))

        await self._database.write(forget)
        return first

    async def _read(self, start: int, last: int, seconds: float) -> tuple[Transfers, int]:
        """Reads for about `seconds`. Returns what it found, and the block to go on from."""
        found: Transfers = {}
        topics, deadline = [TRANSFER, None, address_topic(self._payee)], time.monotonic() + seconds
        while start <= last and time.monotonic() < deadline:
            logs, start = await self._chain.some_logs(topics, start, last)
            for log in logs:
                if amount := int(log["data"], 16):  # Spam comes as transfers of nothing.
                    payer = f"0x{log['topics'][1][-40:]}"
                    found[payer, await self._nonce(log)] = (log["transactionHash"], amount)
        return found, start

    async def _nonce(self, log: Log) -> str:
        tx, index = log["transactionHash"], int(log["logIndex"], 16)
        if (receipt := await self._chain.receipt(tx)) is None:
            raise ChainError(f"the RPC node has a log of {tx}, but not its receipt")
        nonces = (
            str(each["topics"][2])
            for each in receipt["logs"]
            if int(each["logIndex"], 16) == index - 1
            and (each["address"], each["topics"][:1]) == (log["address"], [USED])
        )
        return next(nonces, f"{tx}/{index}")

    async def _save(self, found: Transfers, block: int) -> None:
        block_hash = await self._hash(block)

        def write(connection: Connection) -> None:
            lock_for_transaction(connection, "audit")
            for (payer, nonce), (tx, amount) in found.items():
                key = {"payee": self._payee, "payer": payer, "nonce": nonce}
                connection.execute(delete(transfers).filter_by(**key))  # Two audits may overlap.
                connection.execute(insert(transfers).values(tx=tx, amount=amount, **key))
            connection.execute(delete(checkpoints).filter_by(payee=self._payee))
            connection.execute(insert(checkpoints).values((self._payee, block, block_hash)))

        await self._database.write(write)

    async def _hash(self, block: int) -> str:
        found = await self._chain.ask("eth_getBlockByNumber", hex(block), False)
        return str(found["hash"]) if found else ""
