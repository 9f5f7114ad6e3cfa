"""The audit of channels: each against its calls in the ledger, and against the escrow."""

from collections.abc import AsyncIterator

from sqlalchemy import func, select

from app.chain.channel_states import read_states
from app.chain.reader import Chain
from app.payments.channel import channel_rows as rows
from app.payments.channel.channel_rows import CHANNEL, Channel, ch
from app.payments.claim import RECEIVED
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.tables import channels
from tollbox.contract.money import dollars
from tollbox.contract.x402.escrow import voucher_digest
from tollbox.contract.x402.typed_data import signer_of

_AT_ONCE = 100


async def channel_differences(database: Database, chain: Chain) -> AsyncIterator[str]:
    served = (c.network == CHANNEL, c.state.in_(RECEIVED), c.stored_at.is_not(None))
    sums = select(c.asset, func.sum(c.amount).label("cost")).where(*served).group_by(c.asset)
    cost = func.coalesce((calls := sums.subquery()).c.cost, 0)
    wrong = select(ch.id, ch.charged, cost).outerjoin(calls, calls.c.asset == ch.id)
    for channel_id, charged, right in await database.rows(wrong.where(ch.charged != cost)):
        costs = f"its calls cost ${dollars(int(right))}"
        yield f"{channel_id} is charged ${dollars(charged)}, but {costs}"

    every = await database.read(lambda db: rows.read(db, select(channels)))
    for start in range(0, len(every), _AT_ONCE):
        ids = [each.id for each in every[start : start + _AT_ONCE]]
        states = await read_states(chain, ids)
        # Calls go on meanwhile, so the chain is compared with the ledger from before and after.
        later = dict(await database.rows(select(ch.id, ch.charged).where(ch.id.in_(ids))))
        for channel, state in zip(every[start:], states, strict=False):
            charged = f"{channel.id} is charged ${dollars(channel.charged)}"
            if state.balance < channel.charged:
                yield f"{charged}, but holds ${dollars(state.balance)}"
            elif state.claimed > later[channel.id] or state.claimed < channel.swept:
                yield f"{charged}, but the chain shows ${dollars(state.claimed)} claimed"
            elif state.claimed < channel.charged and not _has_voucher(channel, chain):
                yield f"{charged}, but no voucher covers that"


def _has_voucher(channel: Channel, chain: Chain) -> bool:
    if (voucher := channel.voucher) is None or voucher.most < channel.charged:
        return False
    digest = voucher_digest(chain.network, channel.id, voucher.most)
    return signer_of(digest, voucher.signature) == channel.config.payer_authorizer
