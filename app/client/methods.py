"""The ways in which a client pays: each gives a request's headers, and learns from its answer."""

import secrets
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from eth_account.signers.local import LocalAccount
from eth_utils.conversions import to_bytes
from msgspec.structs import replace

from app.chain import escrow, typed_data
from app.chain.escrow import Deposit, Voucher
from app.client import payer
from app.client.answers import Answer, TollboxError
from app.x402 import channel
from app.x402.channel import ChannelPayload, ChannelTerms
from app.x402.wire import VALID_SECONDS, to_header

Headers = dict[str, str]
_SIGN_ANEW = ("fresh_payment_required", "invalid_exact_evm_payload_authorization_valid_before")


class Method:
    """Pays from the credit of a key. Its subclasses pay from a wallet."""

    scheme = "exact"
    """The entry of a 402 that has its price."""
    turn: AbstractContextManager[Any] = nullcontext()
    """Held through a purchase."""

    def __init__(self, key: str = "") -> None:
        self._key = key

    def pay(self, challenge: Any) -> Headers:
        return {"Authorization": f"Bearer {self._key}"}

    def wants_new_payment(self, answer: Answer) -> bool:
        """Learns from an answer, and says if a newly made payment would do better."""
        return False


class Wallet(Method):
    """Signs one authorization for a purchase, and sends that same one at each retry."""

    def __init__(self, wallet: LocalAccount) -> None:
        self._wallet = wallet

    def pay(self, challenge: Any) -> Headers:
        return payer.pay(self._wallet, *payer.read_option(challenge, self.scheme)[:2])

    def wants_new_payment(self, answer: Answer) -> bool:
        return answer.code in _SIGN_ANEW


class Channel(Method):
    """Deposits when the channel runs low, and signs a voucher for each call. It keeps nothing on
    disk: a new client learns where the channel stands from the server's corrective 402."""

    scheme = channel.SCHEME

    def __init__(self, wallet: LocalAccount, number: int, most_deposit: int) -> None:
        self._wallet, self._salt, self._most_deposit = wallet, f"0x{number:064x}", most_deposit
        self.turn = threading.Lock()
        self._charged = self._balance = 0
        self._last: tuple[ChannelTerms, ChannelPayload] | None = None

    def pay(self, challenge: Any, *, is_refund: bool = False) -> Headers:
        exact, offer, extra = payer.read_option(challenge, self.scheme)
        least = int(extra.get("minDeposit", 5 * offer.price))
        terms = ChannelTerms(exact, extra["receiverAuthorizer"], extra["withdrawDelay"], least)
        network, address = exact.network, self._wallet.address
        config = terms.config(address, address, self._salt)
        channel_id = escrow.channel_id(network, config)
        most = self._charged + (0 if is_refund else offer.price)
        signature = typed_data.sign(self._wallet, escrow.voucher_digest(network, channel_id, most))
        voucher, deposit = Voucher(most, signature), None
        if most > self._balance and not is_refund:
            amount = min(max(least, most - self._balance), self._most_deposit)
            deposit = Deposit(amount, 0, int(time.time()) + VALID_SECONDS, secrets.randbits(256))
            signed = typed_data.sign(self._wallet, deposit.digest(network, config))
            deposit = replace(deposit, signature=signed)
        sent = ChannelPayload(network.caip2, config, channel_id, voucher, deposit, is_refund)
        self._last = (terms, sent)
        return {"PAYMENT-SIGNATURE": to_header(terms.payment(offer, channel.write_payload(sent)))}

    def wants_new_payment(self, answer: Answer) -> bool:
        is_refused = answer.status == 402 and answer.code.startswith(channel.ERROR)
        told = payer.read_option(answer.challenge, self.scheme)[2] if is_refused else {}
        told = told or (answer.receipt or {}).get("extra", {})
        if not (state := told.get("channelState")):
            return False
        charged = int(state["chargedCumulativeAmount"])
        if charged > self._signed_for(told.get("voucherState")):
            if not is_refused:  # An old voucher's replay. The next 402 will prove the total.
                return False
            message = "the server says that this channel owes more than it has signed for"
            raise TollboxError("channel_disputed", message)
        self._charged, self._balance = charged, int(state["balance"])
        return is_refused

    def _signed_for(self, shown: dict[str, str] | None) -> int:
        """The largest voucher that is known to be ours: the last one sent, or the one shown."""
        assert self._last is not None
        (terms, sent), most = self._last, int(shown["signedMaxClaimable"]) if shown else 0
        digest = escrow.voucher_digest(terms.terms.network, sent.channel_id, most) if shown else b""
        signer = shown and typed_data.signer_of(digest, to_bytes(hexstr=shown["signature"]))
        return max(sent.voucher.most, most if signer == sent.config.payer_authorizer else 0)
