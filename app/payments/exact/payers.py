"""What wallets and addresses may do: how much they have promised, and how often they may fail."""

from sqlalchemy import Connection, bindparam, select, union_all

from app.concurrency import RateLimiter
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.prepared import Prepared
from tollbox.contract.errors import TooManyError

# Wallets that have never paid: each may yet make its payment fail, and all of them at once.
_NEWCOMERS_AT_ONCE = 20
_CUSTOMERS_REMEMBERED = 50_000

_PAYERS = select(c.nonce, c.amount).where(c.payer == bindparam("payer"))
_PENDING = _PAYERS.where(c.check_at.is_not(None), c.state == "pending")
_JUST_PAID = _PAYERS.where(c.tx.is_not(None), c.paid_at >= bindparam("since"))
_UNSETTLED = Prepared(union_all(_PENDING, _JUST_PAID))


def unsettled(connection: Connection, payer: str, since: float) -> dict[str, int]:
    """By nonce, the claimed amounts that a balance read at `since` may not yet show as spent."""
    return dict(_UNSETTLED.run(connection, payer=payer, since=since))


class Payers:
    """Each check raises TooManyError."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: dict[str, dict[str, int]] = {}
        self._customers: dict[str, None] = {}
        self._bad_payments = RateLimiter(burst=60, per_second=1)
        # Whoever is only thought to be a proxy may be making its callers up.
        self._bad_by_proxy = RateLimiter(burst=300, per_second=5)
        # A payment that passes every check, and that its payer then makes fail, costs us gas.
        self._failed_by_wallet = RateLimiter(burst=3, per_second=1 / 600)
        self._failed_by_anyone = RateLimiter(burst=20, per_second=1 / 30)
        self._searches = RateLimiter(burst=10, per_second=1 / 30)

    async def is_customer(self, payer: str) -> bool:
        """Whether this wallet has ever paid us."""
        if payer not in self._customers:
            paid = select(c.id).where(c.payer == payer, c.tx.is_not(None)).limit(1)
            if await self._database.rows(paid):
                self.note_paid(payer)
        return payer in self._customers

    async def promised(self, payer: str, since: float) -> int:
        """What the wallet's other payments may yet take from a balance read at `since`."""
        claimed = await self._database.read(lambda db: unsettled(db, payer, since))
        return sum((claimed | self._held.get(payer, {})).values())

    def has_room_for(self, payer: str) -> bool:
        if payer in self._customers or payer in self._held:
            return True
        return sum(each not in self._customers for each in self._held) < _NEWCOMERS_AT_ONCE

    def hold(self, payer: str, nonce: str, amount: int) -> None:
        """Counts a payment as promised, from its check until `release`."""
        self._held.setdefault(payer, {})[nonce] = amount

    def release(self, payer: str, nonce: str) -> None:
        if self._held.get(payer, {}).pop(nonce, None) and not self._held[payer]:
            del self._held[payer]

    def note_paid(self, payer: str) -> None:
        self._customers[payer] = None
        if len(self._customers) > _CUSTOMERS_REMEMBERED:
            del self._customers[next(iter(self._customers))]

    def note_failed_after_verify(self, payer: str) -> None:
        self._failed_by_wallet.spend(payer)
        self._failed_by_anyone.spend("")

    def fails_too_often(self, payer: str) -> bool:
        return self._failed_by_wallet.is_spent(payer)

    def check_wallet(self, payer: str) -> None:
        if self.fails_too_often(payer):
            raise TooManyError("payments_failed", "This wallet's payments keep failing to settle.")
        if self._failed_by_anyone.is_spent("") and payer not in self._customers:
            raise TooManyError("payments_failed", "New wallets must wait half a minute just now.")

    def may_search(self, source: str) -> bool:
        """Looking for what became of a used authorization takes several requests to the node."""
        return self._searches.take(source)

    def check_source(self, source: str) -> None:
        if self._bad_payments.is_spent(source) or self._bad_by_proxy.is_spent(
            source.partition(" ")[0]
        ):
            raise TooManyError("too_many_bad_payments", "Too many bad payments from this address.")

    def note_bad_payment(self, source: str) -> None:
        self.check_source(source)
        self._bad_payments.spend(source)
        self._bad_by_proxy.spend(source.partition(" ")[0])
