"""How a client pays. Each way counts against the budget all that it lets a server take."""

import secrets
import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from tollbox.answers import Answer
from tollbox.budget import Budget
from tollbox.challenge import read_option

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

Headers = dict[str, str]
_EXPIRED = "invalid_exact_evm_payload_authorization_valid_before"
_USED = (
    "payment_reused",
    "key_required",
    "invalid_exact_evm_nonce_already_used",
    "invalid_transaction_state",
)


class Method(ABC):
    """`key` is a purchase's Idempotency-Key."""

    scheme = "exact"
    """The entry of a 402 that has its price."""
    turn: AbstractContextManager[Any] = nullcontext()
    """Held through a purchase."""

    @property
    def most_payments(self) -> int:
        """How many it may send for one purchase."""
        return 3

    @abstractmethod
    def pay(self, challenge: Any, key: str) -> Headers:
        """Raises SpendCapError if the budget has no room."""

    def wants_new_payment(self, answer: Answer, key: str) -> bool:
        """Learns from an answer, and says if a newly made payment would do better."""
        return False

    @abstractmethod
    def end(self, answer: Answer, key: str, price: int) -> int:
        """Takes a purchase's last answer, and returns what it cost: `price` if that is unknown."""


class Credit(Method):
    """The server holds this money already, so here its word on a charge is all that there is."""

    def __init__(self, authorization: Headers, budget: Budget) -> None:
        self._authorization, self._budget = authorization, budget

    def pay(self, challenge: Any, key: str) -> Headers:
        self._budget.hold(key, read_option(challenge, self.scheme).offer.price)
        return self._authorization

    def end(self, answer: Answer, key: str, price: int) -> int:
        cost = answer.charged(price)
        if answer.is_refusal or not answer.may_change:
            self._budget.settle(key, cost)
        return cost


class _Nonce(Struct, eq=False):
    """USDC makes one transfer for a nonce, however many authorizations are signed with it."""

    text: str
    most: int = 0
    """The largest value that was signed."""
    is_shared: bool = False
    """More than one purchase has sent it."""
    is_proof: bool = False
    """It only shows who is asking, and is signed for no money."""


class Wallet(Method):
    """A server can settle a payment that it says it has refused. So that payment stays in the
    budget, and its nonce serves the next purchase, which then takes no more of the budget."""

    def __init__(self, wallet_key: str, budget: Budget) -> None:
        self._wallet_key, self._budget = wallet_key, budget
        self._account: LocalAccount | None = None
        self._sent: dict[str, _Nonce] = {}
        self._spare: list[_Nonce] = []
        self._choosing = threading.Lock()

    @property
    def most_payments(self) -> int:
        return super().most_payments + len(self._spare)

    def pay(self, challenge: Any, key: str) -> Headers:
        from tollbox import payer  # noqa: PLC0415 - Slow to import, and a key needs none of it.

        self._account = self._account or payer.account(self._wallet_key)
        option = read_option(challenge, self.scheme)
        nonce = self._nonce_for(key, option.offer.price)
        value = 0 if nonce.is_proof else option.offer.price
        return payer.pay_option(self._account, option, value, nonce.text)

    def wants_new_payment(self, answer: Answer, key: str) -> bool:
        with self._choosing:
            if answer.code == "fresh_payment_required":
                self._sent[key] = _Nonce(_random_nonce(), is_proof=True)
                return True
            if answer.code in _USED and (used := self._sent.pop(key, None)):
                return used.is_shared
        return answer.code == _EXPIRED

    def end(self, answer: Answer, key: str, price: int) -> int:
        with self._choosing:
            nonce = self._sent.get(key) if answer.may_change else self._sent.pop(key, None)
            if nonce and not (answer.is_success or nonce.is_proof or nonce in self._spare):
                self._spare.append(nonce)
        return 0 if answer.is_refusal else price

    def _nonce_for(self, key: str, price: int) -> _Nonce:
        with self._choosing:
            own = self._sent.get(key)
            nonce = own or (self._spare[-1] if self._spare else _Nonce(_random_nonce()))
            if price > nonce.most and not nonce.is_proof:
                self._budget.take(price - nonce.most)
                nonce.most = price
            if nonce in self._spare:
                self._spare.remove(nonce)
                nonce.is_shared |= not own
            self._sent[key] = nonce
            return nonce


def _random_nonce() -> str:
    return f"0x{secrets.token_hex(32)}"
