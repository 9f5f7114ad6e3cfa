"""Every change to a claim. Each method is one transaction."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import (
    Connection,
    Select,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from app.payments.claim import CREDIT, MAX_FAILURES, Claim
from app.payments.order import Goods, Visit
from app.payments.settlement import Paid, Refused, Settlement, Unknown
from app.settings import UNITS_PER_DOLLAR
from app.store.database import Database, take_turn
from app.store.replica import Replica
from app.store.tables import accounts, claims, results
from app.telemetry import REVENUE

# Past any reorg seen on Base, and well within an authorization's life.
CONFIRM_SECONDS = 20
WATCH_SECONDS = 2
_SMALL_RESULT = 16_384

c = claims.c
_PAYERS = select(claims).where(c.payer == bindparam("payer"), c.network == bindparam("network"))
_BY_ID = select(claims).where(c.id == bindparam("claim"))
_BY_NONCE = _PAYERS.where(c.nonce == bindparam("nonce"))
_covering = claims.alias()
_BY_KEY = _PAYERS.where(
    c.idempotency == bindparam("key"),
    c.state != "void",
    ~exists().where(_covering.c.id == c.covered_by, _covering.c.state == "void"),
).limit(1)
_UNDELIVERED = _PAYERS.where(
    c.fingerprint == bindparam("fingerprint"),
    c.delivered_at.is_(None),
    c.pruned_at.is_(None),
    c.state != "void",
    c.state != "alias",
    c.failures < MAX_FAILURES,
)
_ADD_CLAIM, _ADD_RESULT = insert(claims), insert(results)
_RESULT = select(results.c.body).where(results.c.id == bindparam("claim"))
_CHANGE = update(claims).where(c.id == bindparam("claim"))
_IF_HELD = _CHANGE.where(c.holder == bindparam("visit"))
_IF_ATTENDED = _CHANGE.where(c.attended_by == bindparam("visit"))
# An alias of a claim that came to nothing, like credit that went back, may pay after all.
# Credit's row stays, under another nonce, since other calls may be waiting on it.
_SAME = [c[name] == bindparam(f"its_{name}") for name in ("nonce", "payer", "network")]
_DROP_ALIAS = delete(claims).where(*_SAME, c.state == "alias")
_RETIRE_NONCE = update(claims).where(*_SAME, c.state != "paid").values(nonce=c.id)
_IF_UNSETTLED = _CHANGE.where((c.state == "pending") | (c.state == "refused"))
_TOTAL = select(func.coalesce(func.sum(c.amount), 0)).where(c.payer == bindparam("payer"))
_NOT_YET_SHOWN = select(
    _TOTAL.where(c.check_at.is_not(None), c.state == "pending").scalar_subquery()
    + _TOTAL.where(c.tx.is_not(None), c.paid_at >= bindparam("since")).scalar_subquery()
)
_LOST_OR_VOID = case((c.delivered_at.is_(None), "void"), else_="lost")


class Earlier(Struct, frozen=True):
    """A claim that a request may be answered from."""

    claim: Claim
    presented: Claim | None
    """The row of the very payment that was sent, if it has one: the claim or an alias of it."""
    by_key: bool = False


def _find(connection: Connection, query: Select[Any], **values: object) -> list[Claim]:
    return [Claim(**row._mapping) for row in connection.execute(query, values)]


class Ledger:
    def __init__(self, database: Database, replica: Replica, result_seconds: float) -> None:
        self.database, self.replica = database, replica
        self._result_seconds = result_seconds
        # Of this replica's own visits, memory knows sooner and better than the database.
        self.working: set[str] = set()
        self.present: set[str] = set()

    async def earlier(self, draft: Claim, *, may_be_known: bool) -> Earlier | None:
        return await self.database.peek(lambda db: self._earlier(db, draft, may_be_known))

    async def claim(self, draft: Claim, charge: Callable[[Connection, Claim], bool]) -> bool:
        """False if something else has to be looked at first."""

        def add(connection: Connection) -> bool:
            take_turn(connection, draft.payer)
            if self._earlier(connection, draft, draft.network != CREDIT):
                return False
            if not charge(connection, draft):
                return False
            self._add(connection, draft)
            return True

        return await self.database.write(add, is_small=True)

    async def adopt(
        self, earlier: Earlier, draft: Claim, visit: Visit, waive: Callable[[Connection], None]
    ) -> bool:
        """Makes the visit the one that waits for an earlier claim. False if that has changed."""

        def attend(connection: Connection) -> bool:
            take_turn(connection, draft.payer)
            now = self._earlier(connection, draft, True)
            if now is None or (now.claim.id, now.presented) != (claim.id, earlier.presented):
                return False
            change = _CHANGE
            if now.presented is None and not now.by_key:
                change = change.where(c.delivered_at.is_(None))
            values = {"claim": claim.id, "attended_by": visit.token}
            if not connection.execute(change, values).rowcount:
                return False
            if now.presented is None:
                alias = {"state": "alias", "covered_by": claim.id, "delivered_at": time.time()}
                self._add(connection, msgspec.structs.replace(draft, amount=0, **alias))
                waive(connection)
            return True

        claim = earlier.claim
        return await self.database.write(attend)

    async def look(self, claim_id: str) -> tuple[Claim, bool]:
        """The claim as it stands, and whether someone is working on it."""

        def read(connection: Connection) -> tuple[Claim, bool]:
            [claim] = _find(connection, _BY_ID, claim=claim_id)
            return claim, self._is_held(connection, claim)

        return await self.database.read(read)

    async def take_over(self, claim: Claim, visit: Visit, lease_until: float) -> bool:
        """Fences out the previous holder. False if the claim has moved on since it was read."""
        unchanged = _CHANGE.where(
            c.holder.is_not_distinct_from(claim.holder),
            c.stored_at.is_not_distinct_from(claim.stored_at),
            c.state == claim.state,
            c.failures == claim.failures,
        )
        values = {"claim": claim.id, "holder": visit.token, "lease_until": lease_until}
        if claim.state == "refused":
            values |= {"state": "pending"}
        return bool(await self.database.change(unchanged, **values))

    async def record(self, claim: Claim, settlement: Settlement) -> None:
        """Paid stays paid here; only `reopen` takes it back."""
        now = time.time()
        unsettled = _IF_UNSETTLED
        values: dict[str, object]
        match settlement:
            case Paid(tx):
                values = {"state": "paid", "tx": tx, "paid_at": now}
                values["check_at"] = now + CONFIRM_SECONDS
            case Refused(final=True):
                unsettled, values = unsettled.values(state=_LOST_OR_VOID), {"check_at": None}
            case Refused():
                values = {"state": "refused", "check_at": now + WATCH_SECONDS}
            case Unknown():
                values = {"check_at": now + max(WATCH_SECONDS, (now - claim.created_at) / 20)}
        changed = await self.database.change_row(unsettled, claim=claim.id, **values)
        if isinstance(settlement, Paid):
            claim.state, claim.tx = "paid", settlement.tx
            REVENUE.inc(changed * claim.amount / UNITS_PER_DOLLAR)

    async def confirm(self, claim: Claim, paid: Paid) -> None:
        await self.database.change(_CHANGE, claim=claim.id, tx=paid.tx, check_at=None)

    async def reopen(self, claim: Claim) -> None:
        """A reorg has dropped its transfer."""
        await self.database.change(_CHANGE, claim=claim.id, state="pending", tx=None)

    async def store(self, claim: Claim, visit: Visit, goods: Goods) -> bool:
        """False if another holder has taken over."""

        def add(connection: Connection) -> bool:
            now = time.time()
            values = {"claim": claim.id, "visit": visit.token, "holder": None, "stored_at": now}
            if not connection.execute(_IF_HELD, values).rowcount:
                return False
            expires_at = None if goods.lasting else now + self._result_seconds
            result = {"id": claim.id, "body": goods.body, "expires_at": expires_at}
            connection.execute(_ADD_RESULT, result)
            if goods.apply is not None:
                goods.apply(connection)
            return True

        return await self.database.write(add, is_small=len(goods.body) < _SMALL_RESULT)

    async def release(self, claim: Claim, holder: str, *, failed: bool = False) -> None:
        """Gives up a claim with no result. Credit goes back; a transfer stays owed."""

        def let_go(connection: Connection) -> None:
            values = {"claim": claim.id, "visit": holder, "holder": None}
            values |= {"state": "void"} if claim.network == CREDIT else {}
            counted = _IF_HELD.values(failures=c.failures + int(failed))
            if connection.execute(counted, values).rowcount and claim.network == CREDIT:
                refund = update(accounts).values(balance=accounts.c.balance + claim.amount)
                connection.execute(refund.where(accounts.c.id == claim.payer))

        await self.database.write(let_go)

    async def result(self, claim: Claim) -> bytes | None:
        found = await self.database.rows(_RESULT, claim=claim.id)
        return found[0].body if found else None

    async def leave(self, claim_id: str, visit: Visit, *, delivered: bool) -> None:
        if delivered:
            await self.database.change_row(_CHANGE, claim=claim_id, delivered_at=time.time())
        else:
            values = {"claim": claim_id, "visit": visit.token, "attended_by": None}
            await self.database.change(_IF_ATTENDED, **values)

    async def has_paid(self, payer: str) -> bool:
        query = select(c.id).where(c.payer == payer, c.tx.is_not(None)).limit(1)
        return bool(await self.database.rows(query))

    async def due(self) -> list[Claim]:
        """The claims about which the chain should be asked now."""
        query = select(claims).where(c.check_at.is_not(None), c.check_at <= time.time())
        return await self.database.read(lambda db: _find(db, query.order_by(c.check_at).limit(500)))

    async def abandoned_credit(self) -> list[Claim]:
        def read(connection: Connection) -> list[Claim]:
            held = _find(connection, select(claims).where(c.holder.is_not(None)))
            on_credit = (claim for claim in held if claim.network == CREDIT)
            return [claim for claim in on_credit if not self._is_held(connection, claim)]

        return await self.database.read(read)

    async def prune(self) -> None:
        def remove_some(connection: Connection) -> int:
            now = time.time()
            expired = select(results.c.id).where(results.c.expires_at < now).limit(200)
            ids = connection.scalars(expired).all()
            connection.execute(delete(results).where(results.c.id.in_(ids)))
            connection.execute(update(claims).where(c.id.in_(ids)).values(pruned_at=now))
            return len(ids)

        while await self.database.write(remove_some):
            pass

    @staticmethod
    def unsettled(connection: Connection, payer: str, since: float) -> int:
        """What a balance that was read at `since` may not yet show as spent."""
        return int(
            connection.execute(_NOT_YET_SHOWN, {"payer": payer, "since": since}).scalar_one()
        )

    @staticmethod
    def _add(connection: Connection, claim: Claim) -> None:
        same = {"its_nonce": claim.nonce, "its_payer": claim.payer, "its_network": claim.network}
        connection.execute(_RETIRE_NONCE if claim.network == CREDIT else _DROP_ALIAS, same)
        connection.execute(_ADD_CLAIM, msgspec.structs.asdict(claim))

    def _earlier(self, connection: Connection, draft: Claim, may_be_known: bool) -> Earlier | None:
        def covering(row: Claim) -> Claim:
            return _find(connection, _BY_ID, claim=row.covered_by)[0] if row.covered_by else row

        whose = {"payer": draft.payer, "network": draft.network}
        for row in _find(connection, _BY_NONCE, nonce=draft.nonce, **whose) if may_be_known else ():
            claim = covering(row)
            if claim.state != "void" or (claim is row and row.network != CREDIT):
                return Earlier(claim, row)
        if draft.idempotency:
            for row in _find(connection, _BY_KEY, key=draft.idempotency, **whose):
                return Earlier(covering(row), None, by_key=True)
        for claim in _find(connection, _UNDELIVERED, fingerprint=draft.fingerprint, **whose):
            # Two different keys are two purchases, and the other one's retry is still to come.
            both_keyed = claim.idempotency and draft.idempotency
            if not both_keyed and not self._is_live(connection, claim.attended_by, self.present):
                return Earlier(claim, None)
        return None

    def _is_held(self, connection: Connection, claim: Claim) -> bool:
        leased = (claim.lease_until or 0) > time.time()
        return leased and self._is_live(connection, claim.holder, self.working)

    def _is_live(self, connection: Connection, token: str | None, ours: set[str]) -> bool:
        if token is None:
            return False
        replica = int(token.partition("/")[0])
        if replica == self.replica.id:
            return token in ours
        return self.replica.sees_alive(connection, replica)
