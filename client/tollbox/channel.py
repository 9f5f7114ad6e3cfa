"""Pays through a channel."""

import secrets
import threading
from typing import Any

from eth_utils.conversions import to_bytes
from msgspec.structs import replace

from tollbox import payer
from tollbox.answers import Answer
from tollbox.budget import Budget
from tollbox.challenge import read_option
from tollbox.contract.x402 import channel, escrow, typed_data
from tollbox.contract.x402.channel import ChannelPayload, ChannelTerms
from tollbox.contract.x402.escrow import Deposit, Voucher
from tollbox.contract.x402.wire import Terms, to_header
from tollbox.errors import TollboxError
from tollbox.methods import Headers, Method


class Channel(Method):
    """Deposits when the channel runs low, and signs a voucher for each call. It keeps nothing on
    disk: a new client learns where the channel stands from the server's corrective 402.

    The budget counts its deposits, or what its vouchers add if that is more, as it is when they
    draw on an earlier client's deposit."""

    scheme = channel.SCHEME

    def __init__(self, wallet_key: str, number: int, most_deposit: int, budget: Budget) -> None:
        self._wallet = payer.account(wallet_key)
        self._salt, self._most_deposit = f"0x{number:064x}", most_deposit
        self._budget, self.turn = budget, threading.Lock()
        self._charged = self._balance = 0
        """As the server says."""
        self._charged_before = 0
        """`_charged` when the last voucher was signed."""
        self._largest_voucher = self._vouched = self._deposited = 0
        self._open_deposit: Deposit | None = None
        """Not known to have been made. The next has its salt, so only one of the two can be."""
        self._first_sent_for = ""
        """The purchase that first sent `_open_deposit`."""
        self._last: tuple[ChannelTerms, ChannelPayload] | None = None

    def pay(self, challenge: Any, key: str, *, is_refund: bool = False) -> Headers:
        option = read_option(challenge, self.scheme)
        exact, offer, extra = Terms(option.network, option.payee), option.offer, option.extra
        least = int(extra.get("minDeposit", 5 * offer.price))
        terms = ChannelTerms(exact, extra["receiverAuthorizer"], extra["withdrawDelay"], least)
        network, address = exact.network, self._wallet.address
        config = terms.config(address, address, self._salt)
        channel_id = escrow.channel_id(network, config)
        if self._last and self._last[1].channel_id != channel_id:
            raise TollboxError("channel_disputed", "the server has changed the channel's terms")
        most = self._charged + (0 if is_refund else offer.price)
        amount = min(max(least, most - self._balance), self._most_deposit)
        if is_refund or most <= self._balance:
            amount = 0
        self._count(most, amount)
        signature = typed_data.sign(self._wallet, escrow.voucher_digest(network, channel_id, most))
        voucher, deposit = Voucher(most, signature), None
        if amount > 0:
            if (earlier := self._open_deposit) is None:
                earlier, self._first_sent_for = Deposit(0, 0, 0, secrets.randbits(256)), key
            self._open_deposit = replace(earlier, amount=max(earlier.amount, amount))
            deposit = Deposit(amount, 0, option.valid_until(), earlier.salt)
            signed = typed_data.sign(self._wallet, deposit.digest(network, config))
            deposit = replace(deposit, signature=signed)
        sent = ChannelPayload(network.caip2, config, channel_id, voucher, deposit, is_refund)
        self._last, self._charged_before = (terms, sent), self._charged
        return {"PAYMENT-SIGNATURE": to_header(terms.payment(offer, channel.write_payload(sent)))}

    def wants_new_payment(self, answer: Answer, key: str) -> bool:
        assert self._last is not None
        has_failed = answer.code == f"{channel.ERROR}deposit_simulation_failed"
        was_made_earlier = has_failed and key != self._first_sent_for
        if self._last[1].deposit and (answer.is_success or was_made_earlier):
            self._open_deposit = None
        is_refused = answer.status == 402 and answer.code.startswith(channel.ERROR)
        if is_refused:
            told = read_option(answer.challenge, self.scheme).extra
        else:
            told = (answer.receipt or {}).get("extra", {})
        if not (state := told.get("channelState")):
            if answer.is_success:  # A stream says only what it cost. A 402 corrects a wrong sum.
                sent = self._last[1]
                self._charged = min(self._charged + answer.charged(0), sent.voucher.most)
                self._balance += sent.deposit.amount if sent.deposit else 0
            return was_made_earlier
        charged = int(state["chargedCumulativeAmount"])
        self._largest_voucher = max(self._largest_voucher, self._ours(told.get("voucherState")))
        if charged > self._largest_voucher:
            if not is_refused:  # An old voucher's replay. The next 402 will prove the total.
                return False
            message = "the server says that this channel owes more than it has signed for"
            raise TollboxError("channel_disputed", message)
        self._charged, self._balance = charged, int(state["balance"])
        return is_refused

    def end(self, answer: Answer, key: str, price: int) -> int:
        """The next voucher builds on the channel's total, whatever the result says it cost."""
        return max(answer.charged(price), self._charged - self._charged_before)

    def _count(self, most: int, deposit: int) -> None:
        counted = self._open_deposit.amount if self._open_deposit else 0
        deposited = self._deposited + max(0, deposit - counted)
        vouched = self._vouched + max(0, most - self._largest_voucher)
        more = max(deposited, vouched) - max(self._deposited, self._vouched)
        self._budget.take(more, "the channel's deposit" if deposit else "this")
        self._deposited, self._vouched = deposited, vouched
        self._largest_voucher = max(self._largest_voucher, most)

    def _ours(self, shown: dict[str, str] | None) -> int:
        """The amount of a voucher that the server shows, if we signed it."""
        assert self._last is not None
        if not shown:
            return 0
        (terms, sent), most = self._last, int(shown["signedMaxClaimable"])
        digest = escrow.voucher_digest(terms.terms.network, sent.channel_id, most)
        signer = typed_data.signer_of(digest, to_bytes(hexstr=shown["signature"]))
        return most if signer == sent.config.payer_authorizer else 0
