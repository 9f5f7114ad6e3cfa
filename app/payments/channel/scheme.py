"""What all payments by channel share: our terms, a voucher's checks, and the limits on gas."""

import time
from typing import Any

from eth_account.signers.local import LocalAccount
from eth_utils.conversions import to_hex

from app.chain.rpc import errors_as_503
from app.concurrency import KeyedLock, RateLimiter
from app.payments.channel import channel_rows as rows
from app.payments.channel.calls import Calls
from app.payments.channel.channel_rows import Channel
from app.payments.channel.escrow import Escrow
from app.payments.outage import cannot_settle
from tollbox.contract.errors import TooManyError, UnpaidError
from tollbox.contract.x402 import escrow, typed_data
from tollbox.contract.x402.channel import ERROR, ChannelPayload, ChannelTerms
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import Terms

WITHDRAW_DELAY = 86400
"""How long a payer's own withdrawal takes, and so how long we may be down and still claim."""
LEAST_DEPOSIT = 100_000
# A voucher is judged by a reading of the chain that is at most this old.
_FRESH_SECONDS = 300
# Past this much charged for each refund, a channel has paid for its own gas.
_COVERS_GAS = 10_000


class ChannelError(UnpaidError):
    def __init__(self, reason: str, message: str, channel: Channel | None = None) -> None:
        """With a `channel`, the 402 tells the client where that channel stands."""
        super().__init__(ERROR + reason, message)
        self.extra: dict[str, Any] = {"channelState": channel.describe()} if channel else {}
        if channel and (voucher := channel.voucher) and voucher.most >= channel.charged:
            signed = {"signedMaxClaimable": str(voucher.most)}
            self.extra["voucherState"] = signed | {"signature": to_hex(voucher.signature)}


def check_amount(channel: Channel, sent: ChannelPayload, ceiling: int) -> None:
    """A voucher must be for all that was charged so far, and the most that this call may cost."""
    if sent.voucher.most != (right := channel.charged + ceiling):
        message = f"maxClaimableAmount must be {right}: {channel.charged} has been charged."
        raise ChannelError("cumulative_amount_mismatch", message, channel)
    if channel.open_claim:
        message = "A channel pays for one call at a time. For more at once, open more channels."
        raise ChannelError("channel_busy", message)


class ChannelScheme:
    def __init__(
        self,
        terms: Terms,
        authorizer: LocalAccount,
        contract: Escrow,
        *,
        is_on: bool,
        has_deposits: bool,
    ) -> None:
        """`has_deposits`: some payer has money left in a channel."""
        self.terms = ChannelTerms(terms, authorizer.address, WITHDRAW_DELAY, LEAST_DEPOSIT)
        self.calls, self.escrow = Calls(self.terms, authorizer), contract
        self.transacting = KeyedLock()
        """By channel: held during its deposit or its refund."""
        self._is_on, self._has_deposits = is_on, has_deposits
        self._unfunded = RateLimiter(burst=60, per_second=1)
        self._sent_for_signer = RateLimiter(burst=20, per_second=1 / 60)
        self._deposits = RateLimiter(burst=200, per_second=0.1)

    def is_offered(self, offer: Offer) -> bool:
        # With metering off too, a client cannot ask for a refund without our terms.
        is_open = self._is_on or (offer.takes_refund and self._has_deposits)
        return offer.takes_channel and is_open and self.escrow.settler.takes_channels

    def authenticate(self, sent: ChannelPayload) -> None:
        """Checks that the channel pays us, on our terms, and that its key signed the voucher."""
        network, config = self.terms.terms.network, sent.config
        if sent.network != network.caip2:
            raise UnpaidError("invalid_network", f"The network must be {network.caip2}.")
        ours = self.terms.config(config.payer, config.payer_authorizer, config.salt)
        for name in ("receiver", "receiver_authorizer", "token", "withdraw_delay"):
            if getattr(config, name) != (right := getattr(ours, name)):
                message = f"The channel's {name.replace('_', ' ')} must be {right}."
                raise ChannelError(f"{name}_mismatch", message)
        if escrow.channel_id(network, config) != sent.channel_id:
            raise ChannelError("channel_id_mismatch", "channelId is not the hash of channelConfig.")
        # With no payerAuthorizer, the contract would ask the wallet, which can change its mind.
        digest = escrow.voucher_digest(network, sent.channel_id, sent.voucher.most)
        if typed_data.signer_of(digest, sent.voucher.signature) != config.payer_authorizer:
            message = "The voucher must be signed by payerAuthorizer, which must be a plain key."
            raise ChannelError("voucher_signature", message)

    async def load(self, sent: ChannelPayload, source: str) -> Channel:
        """From the ledger; and from the chain too, if that is old or does not cover the voucher."""
        known = await self.escrow.database.read(lambda db: rows.find(db, sent.channel_id))
        channel = known or Channel(id=sent.channel_id, config=sent.config)
        is_covered = sent.voucher.most <= channel.spendable and not sent.is_refund
        if is_covered and channel.read_at > time.time() - _FRESH_SECONDS:
            return channel
        if not is_covered and not self._unfunded.take(source):
            raise TooManyError("too_many_bad_payments", "Too many unfunded vouchers came from you.")
        with errors_as_503():
            return (await self.escrow.refresh([channel]))[0]

    def check_may_send(self, channel: Channel, *, is_deposit: bool) -> None:
        """We pay the gas for deposits and refunds, so a loop of them is slowed down."""
        if fault := self.escrow.chain.fault() or self.escrow.settler.fault():
            raise cannot_settle(fault)
        if channel.charged >= (channel.refund_nonce + 1) * _COVERS_GAS:
            return
        if self._sent_for_signer.is_spent(channel.config.payer_authorizer):
            raise TooManyError("too_many_deposits", "One deposit or refund a minute is the limit.")
        if is_deposit and self._deposits.is_spent(""):
            raise TooManyError("too_many_deposits", "New channels must wait ten seconds just now.")

    def note_sent(self, channel: Channel, *, is_deposit: bool) -> None:
        self._sent_for_signer.spend(channel.config.payer_authorizer)
        if is_deposit:
            self._deposits.spend("")

    def receipt(self, channel: Channel, tx: str, moved: int, **extra: str) -> dict[str, Any]:
        """`tx` and `moved` are of the deposit or the refund, if this request made one."""
        receipt = self.terms.terms.receipt(channel.config.payer, 2, tx)
        extras = {**extra, "channelState": channel.describe()}
        return receipt | {"amount": str(moved or ""), "extra": extras}
