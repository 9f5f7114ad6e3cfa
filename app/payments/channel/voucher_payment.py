"""A payment by voucher. It is checked without the chain, and stored with the result."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, update

from app.chain.settlement import Paid, Refused
from app.chain.watcher import REVERTED
from app.hashing import hashed
from app.payments.attempt import Attempt
from app.payments.channel import channel_rows as rows
from app.payments.channel.channel_rows import CHANNEL, Channel
from app.payments.channel.scheme import ChannelError, ChannelScheme, check_amount
from app.payments.claim import Claim
from app.payments.exact.exact_payment import MIN_SECONDS_LEFT
from app.payments.ledger import rows as claim_rows
from app.payments.ledger.rows import c
from app.payments.limits import try_again
from app.payments.order import Order
from app.payments.outage import cannot_settle
from app.payments.payment import Funds, Payment, too_little
from app.store.tables import claims
from tollbox.contract.money import dollars
from tollbox.contract.x402.channel import ChannelPayload
from tollbox.contract.x402.escrow import Deposit, Voucher
from tollbox.contract.x402.offer import Offer


class ChannelPayment(Payment):
    network = CHANNEL

    def __init__(self, scheme: ChannelScheme, sent: ChannelPayload, offer: Offer) -> None:
        self._scheme, self._sent, self._offer = scheme, sent, offer
        # Anyone can name another's wallet in a channel, so the payer is whoever signs.
        self.asset, self.payer = sent.channel_id, sent.config.payer_authorizer
        self._channel: Channel | None = None
        self._charged: int | None = None
        self._deposited = ("", 0)

    async def authenticate(self, order: Order, attempt: Attempt) -> None:
        # A voucher has no nonce, and the chain shows used ones, so only its key finds it again.
        sent = (self.asset, self._sent.voucher.most, order.fingerprint, attempt.idempotency)
        self.nonce = hashed(repr(sent)) if attempt.idempotency else secrets.token_hex(32)
        if self._sent.is_refund:
            raise ChannelError("payload_type", "Send a refund to /api/execute, with no body.")
        self._scheme.authenticate(self._sent)

    async def check_unspent(self, attempt: Attempt) -> None:
        """Claims put old vouchers on the chain, so only the next one shows who is calling."""
        channel = await self._scheme.load(self._sent, attempt.source)
        await self._fund(replace(channel, open_claim=None), self._offer.price, attempt)

    @asynccontextmanager
    async def reserve(self, ceiling: int, attempt: Attempt) -> AsyncIterator[None]:
        await self._fund(await self._scheme.load(self._sent, attempt.source), ceiling, attempt)
        yield

    def commit(self, connection: Connection, draft: Claim) -> Claim:
        channel = rows.locked(connection, self.asset)
        check_amount(channel, self._sent, draft.amount)
        self._check_covered(channel)
        rows.change(connection, channel, open_claim=draft.id)
        proof = msgspec.msgpack.encode(self._sent.voucher)
        return replace(draft, state="paid", paid_at=time.time(), proof=proof, metered=True)

    def waive(self, connection: Connection) -> None:
        """The voucher was not charged, so its client will sign the very same one next time."""
        alias = update(claims).where(c.nonce == self.nonce, c.payer == self.payer)
        connection.execute(alias.where(c.state == "alias").values(nonce=c.id))

    async def on_sale(self, claim: Claim) -> None:
        is_this = claim.asset == self.asset and _voucher(claim).most == self._sent.voucher.most
        self._charged = claim.amount if is_this else 0
        self._channel = await self._scheme.escrow.database.read(
            lambda db: rows.find(db, self.asset)
        )

    def receipt(self, version: int, tx: str = "", reason: str = "") -> dict[str, Any] | None:
        """A stream has none, since its headers leave before the cost is known."""
        if version != 2 or self._charged is None or self._channel is None:
            return None
        charged = str(self._charged)
        return self._scheme.receipt(self._channel, *self._deposited, chargedAmount=charged)

    async def _fund(self, channel: Channel, ceiling: int, attempt: Attempt) -> None:
        """Makes the deposit that came with the voucher, unless the channel covers it already."""
        check_amount(channel, self._sent, ceiling)
        if self._sent.deposit and self._sent.voucher.most > channel.spendable:
            async with self._scheme.transacting[self.asset]:
                known = await self._scheme.escrow.database.read(
                    lambda db: rows.find(db, self.asset)
                )
                if self._sent.voucher.most > (channel := known or channel).spendable:
                    channel = await self._deposit(channel, self._sent.deposit)
        self._check_covered(channel)

    def _check_covered(self, channel: Channel) -> None:
        if self._sent.voucher.most > channel.spendable:
            left = dollars(max(0, channel.spendable - channel.charged))
            message = f"The channel has ${left} left, which is less than the price: deposit more."
            # A client that sends no deposit has a stale balance, as after a refund whose answer
            # it lost. Only a mismatch makes x402's clients read the chain again.
            is_stale = channel.read_at and not (self._sent.deposit or channel.withdrawing)
            reason = "cumulative_amount_mismatch" if is_stale else "cumulative_exceeds_balance"
            raise ChannelError(reason, message, channel)

    async def _deposit(self, channel: Channel, deposit: Deposit) -> Channel:
        scheme, before = self._scheme, channel
        if deposit.amount < (least := scheme.terms.least_deposit):
            message = f"A deposit must be at least {least} (${dollars(least)})."
            raise ChannelError("deposit_below_min_deposit", message)
        if deposit.valid_before < time.time() + MIN_SECONDS_LEFT:
            raise ChannelError("deposit_simulation_failed", "The deposit has expired: sign anew.")
        self._check_covered(replace(channel, balance=channel.balance + deposit.amount))
        scheme.check_may_send(channel, is_deposit=True)

        async def has_arrived() -> bool:
            nonlocal channel
            [channel] = await scheme.escrow.refresh([channel])
            return self._sent.voucher.most <= channel.spendable

        call = scheme.calls.deposit(self._sent, self._offer)
        outcome = await scheme.escrow.send(call, has_arrived)
        if outcome is REVERTED or not isinstance(outcome, Refused):
            scheme.note_sent(before, is_deposit=True)
        match outcome:
            case Paid(tx):
                self._deposited = (tx or "", deposit.amount)
                return channel
            case Refused(reason, is_ours=True):
                raise cannot_settle(reason)
            case Refused(reason) if "balance" in reason:
                wallet, network = self._sent.config.payer, scheme.terms.terms.network
                message = too_little(wallet, network, deposit.amount)
                raise ChannelError("insufficient_balance", message)
            case Refused(reason):
                raise ChannelError("deposit_simulation_failed", f"The deposit fails: {reason}.")
        raise try_again("settlement_unknown", "The deposit is still settling.")


class ChannelFunds(Funds):
    def capture(self, connection: Connection, claim: Claim, cost: int) -> int:
        channel = rows.locked(connection, claim.asset)
        rows.change(
            connection,
            channel,
            charged=channel.charged + cost,
            voucher=_voucher(claim),
            unclaimed_since=channel.unclaimed_since or time.time(),
            open_claim=None,
        )
        return cost

    def give_back(self, connection: Connection, claim: Claim) -> bool:
        rows.change(connection, rows.locked(connection, claim.asset), open_claim=None)
        # The row gives up its nonce, so that the same voucher can pay afresh.
        claim_rows.change(connection, claim.id, nonce=claim.id)
        return True


def _voucher(claim: Claim) -> Voucher:
    return msgspec.msgpack.decode(claim.proof or b"", type=Voucher)
