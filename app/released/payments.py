"""The released Payment interface and its two kinds, and Rail, Gate and Reconciler."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

from msgspec.structs import asdict
from sqlalchemy import Connection

from app.chain.reader import Chain
from app.chain.settlement import Settlement
from app.concurrency import RateLimiter
from app.errors import TooManyError, UnavailableError
from app.payments import payment as current
from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.credit import payment as credit
from app.payments.credit.accounts import CREDIT
from app.payments.exact import payment as exact
from app.payments.exact import reconciler
from app.payments.exact.payers import Payers
from app.payments.exact.settlements import Settlements
from app.payments.order import Order
from app.payments.purchase import Sale
from app.payments.purchases import Purchases
from app.payments.settlers.settler import Settler
from app.released.ledger import Ledger
from app.store.db import Database
from app.x402.offer import Offer
from app.x402.wire import PaymentPayload, Terms


class Rail:
    """An ExactScheme and a ledger."""

    def __init__(
        self, terms: Terms, chain: Chain, settler: Settler, ledger: Ledger, seconds: float
    ) -> None:
        self.terms, self.chain, self.settler, self.ledger = terms, chain, settler, ledger
        payers = Payers(ledger.database)
        settlements = Settlements(chain, settler, payers, seconds)
        self.scheme = exact.ExactScheme(terms, chain, settler, payers, settlements)

    @property
    def bad_payments(self) -> RateLimiter:
        return self.scheme.payers._bad_payments

    @property
    def promised(self) -> Counter[str]:
        """By payer, what the payments that are being settled add up to."""
        held = self.scheme.payers._held
        return Counter({payer: sum(amounts.values()) for payer, amounts in held.items()})

    async def check(self) -> str | None:
        return await self.scheme.check()

    async def recognise(self, payer: str) -> bool:
        return await self.scheme.payers.is_customer(payer)

    def has_room_for(self, payer: str) -> bool:
        return self.scheme.payers.has_room_for(payer)

    def check_welcome(self, payer: str) -> None:
        if fault := self.scheme.fault():
            raise UnavailableError("cannot_settle", f"Nothing was charged: {fault}.")
        self.scheme.payers.check_wallet(payer)

    async def settle(self, claim: Claim, *, again: bool, just_checked: bool = False) -> Settlement:
        settlements = self.scheme.settlements
        return await (settlements.resettle if again else settlements.settle)(claim)

    async def verdict(self, claim: Claim) -> Settlement:
        return await self.scheme.settlements.verdict(claim)

    async def still_paid(self, claim: Claim) -> Settlement:
        return await self.scheme.settlements.still_paid(claim)


class Reconciler(reconciler.Reconciler):
    """It also gives back the credit of abandoned work."""

    def __init__(self, rail: Rail) -> None:
        super().__init__(rail.scheme.settlements, rail.ledger.current)
        self._rail = rail

    async def reconcile(self) -> None:
        await credit.return_abandoned(self._rail.ledger.database, self._rail.ledger.current)
        await super().reconcile()


class Payment(ABC):
    """The released interface. `as_current` turns one into today's."""

    network: str
    asset: str
    payer: str
    nonce: str

    @abstractmethod
    async def authenticate(self, visit: Attempt) -> None: ...

    @abstractmethod
    async def check_unspent(self, visit: Attempt) -> None: ...

    @abstractmethod
    def funded(self, price: int, visit: Attempt) -> AbstractAsyncContextManager[None]: ...

    @abstractmethod
    def charge(self, connection: Connection, claim: Claim) -> bool:
        """Completes a new claim in place. False if the payer's other claims have the funds."""

    @abstractmethod
    def waive(self, connection: Connection) -> None: ...

    @abstractmethod
    async def settle(self, claim: Claim, *, again: bool) -> Settlement: ...

    def annotate(self, body: bytes) -> bytes:
        """Lets `with_balance`, which is today's `answer_body`, take a released payment."""
        return body


class _Wrapper(Payment):
    """One of today's payments, behind the released interface."""

    def __init__(self, inner: current.Payment) -> None:
        self.inner = inner
        self.network, self.asset = inner.network, inner.asset
        self.payer, self.nonce = inner.payer, inner.nonce

    async def authenticate(self, visit: Attempt) -> None:
        await self.inner.authenticate(visit)

    async def check_unspent(self, visit: Attempt) -> None:
        await self.inner.check_unspent(visit)

    def funded(self, price: int, visit: Attempt) -> AbstractAsyncContextManager[None]:
        return self.inner.reserve(price, visit)

    def charge(self, connection: Connection, claim: Claim) -> bool:
        try:
            committed = self.inner.commit(connection, claim)
        except TooManyError:
            return False
        for name, value in asdict(committed).items():
            setattr(claim, name, value)
        return True

    def waive(self, connection: Connection) -> None:
        self.inner.waive(connection)

    async def settle(self, claim: Claim, *, again: bool) -> Settlement:
        return await (self.inner.resettle if again else self.inner.settle)(claim)

    def annotate(self, body: bytes) -> bytes:
        return self.inner.annotate(body)


class WalletPayment(_Wrapper):
    def __init__(self, rail: Rail, tender: PaymentPayload, offer: Offer) -> None:
        super().__init__(exact.ExactPayment(rail.scheme, tender, offer))


class CreditPayment(_Wrapper):
    network = asset = CREDIT
    inner: credit.CreditPayment

    def __init__(self, database: Database, account: str, balance: int) -> None:
        super().__init__(credit.CreditPayment(database, account, balance))

    @property
    def balance(self) -> int:
        return self.inner.balance

    @balance.setter
    def balance(self, balance: int) -> None:
        self.inner.balance = balance


class _Adapter(current.Payment):
    """A released payment, behind today's interface."""

    def __init__(self, released: Payment) -> None:
        self._released = released
        inner = released.inner if isinstance(released, _Wrapper) else super()
        self._inner = cast(current.Payment, inner)
        self.network, self.asset = released.network, released.asset
        self.payer, self.nonce = released.payer, released.nonce

    async def authenticate(self, attempt: Attempt) -> None:
        await self._released.authenticate(attempt)

    async def check_unspent(self, attempt: Attempt) -> None:
        await self._released.check_unspent(attempt)

    def reserve(self, ceiling: int, attempt: Attempt) -> AbstractAsyncContextManager[None]:
        return self._released.funded(ceiling, attempt)

    def commit(self, connection: Connection, draft: Claim) -> Claim:
        if not self._released.charge(connection, draft):
            raise TooManyError("payments_pending", "Earlier payments are still settling.")
        return draft

    def waive(self, connection: Connection) -> None:
        self._released.waive(connection)

    async def settle(self, claim: Claim) -> Settlement:
        return await self._released.settle(claim, again=False)

    async def resettle(self, claim: Claim) -> Settlement:
        return await self._released.settle(claim, again=True)

    def annotate(self, body: bytes) -> bytes:
        return self._released.annotate(body)

    # The released interface lacks these three, so a caller's own payment gets the defaults.

    def capture(self, connection: Connection, claim: Claim, cost: int) -> int:
        return self._inner.capture(connection, claim, cost)

    def give_back(self, connection: Connection, claim: Claim) -> bool:
        return self._inner.give_back(connection, claim)

    def receipt(self, version: int, tx: str = "", reason: str = "") -> dict[str, Any] | None:
        return self._inner.receipt(version, tx, reason)


def as_current(payment: Payment | current.Payment) -> current.Payment:
    return payment if isinstance(payment, current.Payment) else _Adapter(payment)


class Gate:
    """Purchases, under its released names."""

    def __init__(self, ledger: Ledger, settle_seconds: float) -> None:
        self.purchases = Purchases(ledger.current, settle_seconds)

    @property
    def is_open(self) -> bool:
        return self.purchases.is_open

    @is_open.setter
    def is_open(self, is_open: bool) -> None:
        self.purchases._limits.is_open = is_open

    def visit(self, source: str, idempotency_key: str | None) -> Attempt:
        return self.purchases.attempt(source, idempotency_key)

    def sell(self, order: Order, payment: Payment, visit: Attempt) -> asyncio.Task[Sale]:
        return self.purchases.start(order, as_current(payment), visit)

    def leave(self, visit: Attempt, *, delivered: bool = False) -> None:
        self.purchases.end(visit, delivered=delivered)

    async def drain(self) -> None:
        await self.purchases.drain()
