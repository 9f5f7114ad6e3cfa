"""Turns vouchers into USDC in the payee's wallet, in the background. Every replica runs one."""

import time
from collections.abc import Sequence
from typing import Any

import structlog
from sqlalchemy import Connection, Select, func, select, update

from app.chain.channel_states import read_unswept
from app.chain.rpc import ChainError
from app.chain.settlement import Paid
from app.payments.channel import channel_rows as rows
from app.payments.channel.channel_refunds import send_refund
from app.payments.channel.channel_rows import WATCHED, Channel, ch
from app.payments.channel.scheme import ChannelScheme
from app.store.tables import channels

log = structlog.get_logger()

WATCH_SECONDS = 15
"""How often a channel that owes us money is read, to see if its payer has begun to withdraw."""
_BATCH = 50
_HAS_UNCLAIMED = (ch.charged > ch.claimed) & (ch.balance > ch.claimed) & ch.voucher.is_not(None)


def unclaimed(connection: Connection) -> tuple[int, float | None]:
    """What vouchers are worth that the escrow has not yet been shown, and since when."""
    owed = WATCHED.where(_HAS_UNCLAIMED).subquery().c
    query = select(func.sum(owed.charged - owed.claimed), func.min(owed.unclaimed_since))
    amount, since = connection.execute(query).one()
    return int(amount or 0), since


class Collector:
    def __init__(self, scheme: ChannelScheme, claim_seconds: float) -> None:
        self._scheme, self._escrow, self._claim_seconds = scheme, scheme.escrow, claim_seconds
        self._database = scheme.escrow.database

    async def collect(self) -> None:
        if not await self._database.rows(WATCHED.limit(1)):
            return
        try:
            await self._watch()
            await self._claim()
            for channel in await self._take(WATCHED.where(ch.refunding > 0)):
                await self._finish_refund(channel)
            await self._sweep()
        except ChainError as error:
            log.warning("collect_failed", reason=str(error))

    async def _watch(self) -> None:
        old = WATCHED.where(ch.read_at < time.time() - WATCH_SECONDS).order_by(ch.read_at)
        if found := await self._database.read(lambda db: rows.read(db, old.limit(2 * _BATCH))):
            await self._escrow.refresh(found)

    async def _claim(self) -> None:
        """Once one channel is due, the others that owe anything share its transaction."""
        owing = WATCHED.where(_HAS_UNCLAIMED, ch.refunding == 0)
        is_due = (ch.withdrawing > 0) | (ch.unclaimed_since < time.time() - self._claim_seconds)
        if not await self._database.rows(owing.where(is_due, ch.try_at <= time.time()).limit(1)):
            return
        if taken := await self._take(owing.order_by(is_due.desc(), ch.unclaimed_since)):
            # One row that the chain has overtaken would revert them all.
            fresh = await self._escrow.refresh(taken)
            await self._send_claims([each for each in fresh if each.claimable > each.claimed])

    async def _send_claims(self, batch: Sequence[Channel]) -> None:
        totals = {each.id: each.claimable for each in batch}

        async def are_claimed() -> bool:
            return all(it.claimed >= totals[it.id] for it in await self._escrow.refresh(batch))

        call = self._scheme.calls.claim
        if batch and isinstance(await self._escrow.send(call(batch), are_claimed), Paid):
            await self._release(batch)

    async def _finish_refund(self, channel: Channel) -> None:
        [channel] = await self._escrow.refresh([channel])
        if channel.refunding:
            _, channel = await send_refund(self._scheme, channel)
        if channel.claimable > channel.claimed:  # A refund that fails must not hold up our claim.
            await self._send_claims([channel])

    async def _sweep(self) -> None:
        async def is_swept() -> bool:
            block, unswept = await read_unswept(self._escrow.chain, self._scheme.terms.terms.payee)
            return not unswept and block >= max(each.block for each in taken)

        def note(connection: Connection) -> None:
            for each in sorted(taken, key=lambda it: it.id):
                rows.change(connection, each, swept=each.claimed, try_at=0)

        if not (taken := await self._take(WATCHED.where(ch.claimed > ch.swept))):
            return
        sweep = self._scheme.calls.sweep()
        if await is_swept() or isinstance(await self._escrow.send(sweep, is_swept), Paid):
            await self._database.write(note)

    async def _take(self, which: Select[Any]) -> list[Channel]:
        """Those that no replica has in hand. A try that fails is repeated when its time is up."""
        now = time.time()
        free = which.where(ch.try_at <= now).limit(_BATCH)
        if not (found := await self._database.rows(free)):
            return []
        mine = update(channels).where(ch.id.in_([each.id for each in found]), ch.try_at <= now)
        mine = mine.values(try_at=now + self._escrow.seconds).returning(channels)
        return await self._database.write(lambda db: rows.read(db, mine))

    async def _release(self, taken: Sequence[Channel]) -> None:
        mine = update(channels).where(ch.id.in_([each.id for each in taken]))
        await self._database.change(mine, try_at=0)
