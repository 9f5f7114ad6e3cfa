"""Sends calls to the escrow, and believes only the chain about what they did."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import structlog
from sqlalchemy import Connection

from app.chain.channel_states import read_states
from app.chain.reader import Chain
from app.chain.rpc import ChainError
from app.chain.settlement import Paid, Refused, Settlement, Unknown
from app.chain.watcher import REVERTED
from app.payments.channel import channel_rows as rows
from app.payments.channel.channel_rows import Channel
from app.payments.settlers.settler import EscrowCall, Settler, Submitted
from app.store.db import Database

log = structlog.get_logger()

# A transaction's own receipt is asked for when the escrow has not shown its effect by then.
_RECEIPT_SECONDS = 3
# How long the chain is watched after a settler that said nothing.
_UNKNOWN_PATIENCE = 4


class Escrow:
    def __init__(self, database: Database, chain: Chain, settler: Settler, seconds: float) -> None:
        self.database, self.chain, self.settler, self.seconds = database, chain, settler, seconds

    async def refresh(self, channels: Sequence[Channel]) -> list[Channel]:
        """Reads them from the chain into the ledger. Raises ChainError."""
        in_order = sorted(channels, key=lambda each: each.id)  # The order in which rows are locked.
        states = await read_states(self.chain, [each.id for each in in_order])

        def write(connection: Connection) -> list[Channel]:
            pairs = zip(in_order, states, strict=True)
            return [rows.note_state(connection, *pair) for pair in pairs]

        return await self.database.write(write)

    async def send(self, call: EscrowCall, has_effect: Callable[[], Awaitable[bool]]) -> Settlement:
        """Paid once the chain shows the effect, whoever has sent the call. Never raises."""
        outcome: Settlement = Unknown()
        try:
            async with asyncio.timeout(self.seconds + _UNKNOWN_PATIENCE):
                outcome = await self._wait(await self.settler.send(call), has_effect)
        except (ChainError, TimeoutError) as error:
            log.warning("escrow_call_unknown", call=call.name, reason=str(error) or "timed out")
        log.info("escrow_call", call=call.name, outcome=repr(outcome))
        return outcome

    async def _wait(
        self, answer: Submitted | Refused | Unknown, has_effect: Callable[[], Awaitable[bool]]
    ) -> Settlement:
        tx = answer.tx if isinstance(answer, Submitted) else None
        started, pause = time.monotonic(), 0.03
        while (age := time.monotonic() - started) < (self.seconds if tx else _UNKNOWN_PATIENCE):
            with suppress(ChainError):
                if await has_effect():
                    return Paid(tx)
                if isinstance(answer, Refused):
                    return answer
                receipt = await self.chain.receipt(tx) if tx and age > _RECEIPT_SECONDS else None
                if receipt and receipt.get("status") == "0x0":
                    answer = REVERTED
            await asyncio.sleep(pause := min(pause * 3, 0.5))
        return Unknown()
