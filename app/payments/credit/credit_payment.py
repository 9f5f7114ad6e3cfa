"""A payment from an account. The debit and the claim are one transaction."""

import math
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.credit.accounts import CREDIT, balance_of, charge, spent_today, uncharge
from app.payments.ledger import rows
from app.payments.payment import Funds, Payment
from app.store.db import Database
from tollbox.contract.errors import UnpaidError
from tollbox.contract.money import UNITS_PER_DOLLAR, dollars


class NoCreditError(UnpaidError):
    def __init__(self, price: int) -> None:
        super().__init__(
            "insufficient_credit",
            f"Your balance is below the ${dollars(price)} that this costs. Top up with "
            'POST /api/agents/topup {"amount": 0.10}, sending your key and paying through x402.',
        )


class CreditPayment(Payment):
    """Whoever makes one has checked the account's key."""

    network = asset = CREDIT
    # A power cut that undoes the claim undoes the debit too, as `return_abandoned` would.
    needs_durable_claim = False

    def __init__(
        self,
        database: Database,
        account: str,
        balance: int,
        *,
        is_free: bool = False,
        metered: bool = False,
        daily_limit: int | None = None,
    ) -> None:
        """`metered` is for an order that does not say."""
        self._is_free, self._metered, self._daily_limit = is_free, metered, daily_limit
        self._database, self.payer, self.nonce = database, account, secrets.token_hex(16)
        self._debited = 0
        self.balance = balance
        """As last seen: after the debit, if there was one."""

    @asynccontextmanager
    async def reserve(self, ceiling: int, attempt: Attempt) -> AsyncIterator[None]:
        ceiling = 0 if self._is_free else ceiling
        if self.balance < ceiling:  # A failed call's debit may have come back since it was read.
            self.balance = await self._database.read(lambda db: balance_of(db, self.payer))
        if self.balance < ceiling:
            raise NoCreditError(ceiling)
        if self._daily_limit is not None:
            spent = await self._database.read(lambda db: spent_today(db, self.payer))
            self._check_limit(spent, ceiling)
        yield

    def commit(self, connection: Connection, draft: Claim) -> Claim:
        amount = 0 if self._is_free else draft.amount
        if (after := charge(connection, self.payer, amount, draft.created_at)) is None:
            raise NoCreditError(amount)
        self._check_limit(after[1] - amount, amount)
        self.balance, self._debited = after[0], amount
        metered = self._metered if draft.metered is None else draft.metered
        return replace(draft, state="paid", paid_at=time.time(), amount=amount, metered=metered)

    async def spendable(self) -> float:
        """What the balance and today's limit allow."""
        if self._daily_limit is None or self._is_free:
            return math.inf if self._is_free else self.balance
        spent = await self._database.read(lambda db: spent_today(db, self.payer))
        return min(self.balance, self._daily_limit - spent)

    def _check_limit(self, spent: int, price: int) -> None:
        if self._daily_limit is not None and spent + price > self._daily_limit:
            raise UnpaidError(
                "daily_limit_reached",
                f"This needs up to ${dollars(price)}, and the key has used ${dollars(spent)} of "
                f"its ${dollars(self._daily_limit)} for today, in UTC. "
                "PATCH /api/agents/me changes dailyLimit.",
            )

    def waive(self, connection: Connection) -> None:
        self.balance = balance_of(connection, self.payer)

    async def on_sale(self, claim: Claim) -> None:
        if claim.amount < self._debited:  # The rest has gone back.
            self.balance = await self._database.read(lambda db: balance_of(db, self.payer))

    def answer_fields(self) -> dict[str, Any]:
        return {"balance": self.balance / UNITS_PER_DOLLAR}


class CreditFunds(Funds):
    def capture(self, connection: Connection, claim: Claim, cost: int) -> int:
        if cost < claim.amount:
            uncharge(connection, claim.payer, claim.amount - cost, claim.created_at)
        return cost

    def give_back(self, connection: Connection, claim: Claim) -> bool:
        self.capture(connection, claim, 0)
        # The row gives up its nonce, so that an attempt that still waits on it can pay afresh.
        rows.change(connection, claim.id, nonce=claim.id)
        return True
