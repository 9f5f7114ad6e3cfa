"""Gives a payer back what is left in a channel, without the wait of a timed withdrawal."""

import time
from typing import Any

from sqlalchemy import Connection

from app.chain.settlement import Paid, Settlement
from app.hashing import hashed
from app.payments.channel import channel_rows as rows
from app.payments.channel.channel_rows import Channel, KeyedRefund
from app.payments.channel.scheme import ChannelError, ChannelScheme, check_amount
from app.payments.decision import key_reused_error
from app.payments.limits import try_again
from tollbox.contract.x402.channel import ChannelPayload
from tollbox.contract.x402.escrow import Voucher


async def refund(
    scheme: ChannelScheme, asked: ChannelPayload, source: str, key: str | None
) -> dict[str, Any]:
    """Returns the scheme's receipt. Raises ApiError."""

    def agree(connection: Connection) -> Channel:
        if (channel := rows.find(connection, asked.channel_id, lock=True)) is None:
            raise ChannelError("channel_not_found", "This channel has never held money.")
        check_amount(channel, asked, 0)
        if (left := channel.balance - channel.charged) <= 0:
            raise ChannelError("refund_no_balance", "Nothing is left in this channel.")
        scheme.check_may_send(channel, is_deposit=False)
        # A signed refund stays valid until its nonce is used, so each nonce has only one amount.
        amount = channel.refunding or min(asked.refund_amount or left, left)
        lease = time.time() + scheme.escrow.seconds
        keyed = key and KeyedRefund(hashed(key), asked.refund_amount, amount, channel.refund_nonce)
        agreed = {"refunding": amount, "keyed_refund": keyed or channel.keyed_refund}
        return rows.change(connection, channel, try_at=lease, **agreed)

    scheme.authenticate(asked)
    if asked.refund_amount == 0:
        raise ChannelError("refund_amount_invalid", "amount must be above 0, or be left out.")
    async with scheme.transacting[asked.channel_id]:
        channel = await scheme.load(asked, source)
        if key and (first := channel.keyed_refund) and first.idempotency == hashed(key):
            if first.asked != asked.refund_amount:
                raise key_reused_error()
            if channel.refund_nonce > first.nonce:
                return scheme.receipt(channel, "", first.amount)
        agreed = await scheme.escrow.database.write(agree)
        scheme.note_sent(agreed, is_deposit=False)
        outcome, after = await send_refund(scheme, agreed, asked)
    if not isinstance(outcome, Paid):
        raise try_again("settlement_unknown", "The refund is agreed, and is still being sent.")
    return scheme.receipt(after, outcome.tx or "", agreed.refunding)


async def send_refund(
    scheme: ChannelScheme, channel: Channel, asked: ChannelPayload | None = None
) -> tuple[Settlement, Channel]:
    """Sends the refund that was agreed. Returns how that went, and the channel afterwards."""
    after = channel

    async def is_sent() -> bool:
        nonlocal after
        [after] = await scheme.escrow.refresh([channel])
        return after.refund_nonce > channel.refund_nonce

    # A facilitator wants a voucher beside our signature, though the contract reads none.
    voucher = channel.voucher or Voucher(0, bytes(65))
    asked = asked or ChannelPayload("", channel.config, channel.id, voucher, is_refund=True)
    return await scheme.escrow.send(scheme.calls.refund(channel, asked), is_sent), after
