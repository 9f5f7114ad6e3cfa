"""The released ledger, whose callers drafted each claim themselves, over today's."""

import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from app.chain.settlement import Paid, Settlement
from app.payments import decision
from app.payments.attempt import Attempt, Attempts
from app.payments.claim import Claim
from app.payments.credit.accounts import CREDIT
from app.payments.credit.payment import CreditPayment
from app.payments.decision import Buy, ExistingClaim, Reject
from app.payments.exact import payers
from app.payments.ledger import claims, rows
from app.payments.order import Fulfilled, Order
from app.payments.payment import Payment
from app.store.db import Database
from app.store.replicas import Replica

Charge = Callable[[Connection, Claim], bool]


class Goods(Fulfilled, frozen=True, kw_only=True):
    """`Goods(body, apply, lasting)`: a result that costs the whole price."""

    cost: int = sys.maxsize


class Earlier(Struct, frozen=True):
    """A claim that a request may be answered from."""

    claim: Claim
    presented: Claim | None
    """The row of the payment that was sent, if it has one: the claim or an alias of it."""
    by_key: bool = False


def check_entitled(earlier: Earlier, draft: Claim, order: Order) -> None:
    """Raises ApiError unless the drafted request may have the earlier claim's result."""
    existing = ExistingClaim(
        earlier.claim, "payment" if earlier.presented else "key", earlier.presented or earlier.claim
    )
    if error := decision._entitlement_error(existing, order, _attempt_of(draft)):
        raise error


def check_collectable(claim: Claim) -> None:
    """Raises ApiError if the claim's result was pruned or given up."""
    if claim.state != "void" and (error := decision._claim_error(claim)):
        raise error


def _order_of(draft: Claim) -> Any:
    """As much of an order as the ledger reads."""
    return SimpleNamespace(
        product=draft.product,
        price=draft.amount,
        fingerprint=draft.fingerprint,
        secret=False,
        metered=False,
    )


def _attempt_of(draft: Claim) -> Any:
    """As much of an attempt as the ledger reads."""
    return SimpleNamespace(
        token=draft.holder or "", idempotency=draft.idempotency, claim_id=None, ending=None
    )


class _DeclinedError(Exception):
    """Rolls back the transaction in which `charge` returned False."""


class _Drafted(Payment):
    """The payment that a drafted claim names, with the caller's steps for charging and waiving."""

    def __init__(
        self,
        draft: Claim,
        charge: Charge = lambda *_: True,
        waive: Callable[[Connection], None] = lambda _: None,
    ) -> None:
        self.network, self.asset = draft.network, draft.asset
        self.payer, self.nonce = draft.payer, draft.nonce
        self._draft, self._charge, self._waive = draft, charge, waive

    def reserve(self, ceiling: int, attempt: Attempt) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def commit(self, connection: Connection, draft: Claim) -> Claim:
        if not self._charge(connection, self._draft):
            raise _DeclinedError
        return self._draft

    def waive(self, connection: Connection) -> None:
        self._waive(connection)


class _Attempts(Attempts):
    """Also counts the tokens that a caller has put in `working` and `present`."""

    def __init__(self, replica: Replica, working: set[str], present: set[str]) -> None:
        super().__init__(replica)
        self._working, self._present = working, present

    def is_working(self, connection: Connection, token: str | None) -> bool:
        return token in self._working or super().is_working(connection, token)

    def is_waiting(self, connection: Connection, token: str | None) -> bool:
        return token in self._present or super().is_waiting(connection, token)


class Ledger:
    def __init__(self, database: Database, replica: Replica, result_seconds: float) -> None:
        self.database, self.replica = database, replica
        self.working: set[str] = set()
        self.present: set[str] = set()
        self.current = claims.Ledger(database, replica, result_seconds)
        self.current._attempts = _Attempts(replica, self.working, self.present)

    async def earlier(self, draft: Claim, *, may_be_known: bool) -> Earlier | None:
        order, payment, attempt = _order_of(draft), _Drafted(draft), _attempt_of(draft)
        for it in await self.database.read(
            lambda db: self.current._find(db, order, payment, attempt)
        ):
            if decision._covers(it, attempt) and (may_be_known or it.same != "payment"):
                return Earlier(it.claim, it.row if it.same == "payment" else None, it.same == "key")
        return None

    async def claim(self, draft: Claim, charge: Charge) -> bool:
        """False if an earlier claim covers the draft, or `charge` returns False."""
        order, payment, attempt = _order_of(draft), _Drafted(draft, charge), _attempt_of(draft)
        try:
            outcome = await self.current.claim(order, payment, attempt, draft.lease_until or 0)
        except _DeclinedError:
            return False
        return isinstance(outcome, Claim)

    async def adopt(
        self, earlier: Earlier, draft: Claim, visit: Attempt, waive: Callable[[Connection], None]
    ) -> bool:
        """Makes the visit the one that waits for an earlier claim. False if that has changed."""
        same: Any = "payment" if earlier.presented else "key" if earlier.by_key else "request"
        existing = ExistingClaim(earlier.claim, same, earlier.presented or earlier.claim)
        payment = _Drafted(draft, waive=waive)
        now = await self.current.attach(existing, _order_of(draft), payment, visit)
        if isinstance(now, Buy | Reject):
            return False
        return (now.existing.claim.id, now.existing.same) == (earlier.claim.id, same)

    async def look(self, claim_id: str) -> tuple[Claim, bool]:
        """The claim as it stands, and whether someone is working on it."""

        def read(connection: Connection) -> tuple[Claim, bool]:
            claim = rows.get(connection, claim_id)
            return claim, self.current._is_held(connection, claim)

        return await self.database.read(read)

    async def take_over(self, claim: Claim, visit: Attempt, lease_until: float) -> bool:
        return await self.current.take_over(claim, visit, lease_until)

    async def record(self, claim: Claim, settlement: Settlement) -> None:
        await self.current.record(claim, settlement, submitted=False)
        if isinstance(settlement, Paid):
            claim.state, claim.tx = "paid", settlement.tx

    async def confirm(self, claim: Claim, paid: Paid) -> None:
        await self.current.confirm(claim, paid)

    async def reopen(self, claim: Claim) -> None:
        await self.current.reopen(claim)

    async def store(self, claim: Claim, visit: Attempt, goods: Fulfilled) -> bool:
        """False if the result was not stored, as when another holder has taken over."""
        _, stored = await self.current.store(claim, _Drafted(claim), visit, goods)
        return isinstance(stored, Fulfilled)

    async def release(self, claim: Claim, holder: str, *, failed: bool = False) -> None:
        """Gives up a claim with no result. Credit goes back; a transfer stays owed."""
        is_credit = claim.network == CREDIT
        payment = CreditPayment(self.database, claim.payer, 0) if is_credit else _Drafted(claim)
        await self.current.release(claim, holder, payment, failures=int(failed))

    async def result(self, claim: Claim) -> bytes | None:
        return await self.current.results.get(claim.id)

    async def leave(self, claim_id: str, visit: Attempt, *, delivered: bool) -> None:
        ended = Attempt(visit.token, visit.source, None)
        ended.claim_id, ended.ending = claim_id, "delivered" if delivered else "undelivered"
        await self.current.note_ending(ended)

    async def has_paid(self, payer: str) -> bool:
        return await payers.Payers(self.database).is_customer(payer)

    async def due(self) -> list[Claim]:
        return await self.current.due()

    async def abandoned_credit(self) -> list[Claim]:
        return await self.current.abandoned(CREDIT)

    async def prune(self) -> None:
        await self.current.results.prune()

    @staticmethod
    def unsettled(connection: Connection, payer: str, since: float) -> int:
        return sum(payers.unsettled(connection, payer, since).values())
