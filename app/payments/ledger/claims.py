"""Reads and changes claims. Each method is one transaction."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, select, update

from app.chain.settlement import Paid, Refused, Settlement, Unknown
from app.concurrency import in_thread_if
from app.payments.attempt import Attempt, Attempts
from app.payments.claim import MAX_FAILURES, RECEIVED, UNSETTLED, Claim
from app.payments.credit.accounts import take_back
from app.payments.decision import FRESH_SECONDS, Buy, Decision, ExistingClaim, Reject, decide
from app.payments.ledger import rows
from app.payments.ledger.rows import UPDATE, c, transition
from app.payments.order import Fulfilled, Order, Unfulfillable
from app.payments.payment import AlreadyPaidError, Claimant, Funds
from app.store.compression import pack
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.pruning import lock_for_removal
from app.store.replicas import Replica
from app.store.results import Results
from app.store.tables import claims

# Past any reorg seen on Base, and well within an authorization's life.
CONFIRM_SECONDS = 20
WATCH_SECONDS = 2
# For this long, a new claim's settlement is left to the attempt that holds it.
_FIRST_TRY_SECONDS = 30

_ALIASES_KEPT = 8
_LARGE_RESULT = 64 * 1024
_PRECEDENCE = ("payment", "key", "request")
_IF_ATTENDED = UPDATE.where(c.attended_by == bindparam("attempt"))


class Ledger:
    def __init__(
        self, database: Database, replica: Replica, results: Results, funds: Mapping[str, Funds]
    ) -> None:
        """`funds` are by the network of their claims."""
        self._database, self._attempts = database, Attempts(replica)
        self.results, self.funds = results, funds

    def new_attempt(self, source: str, idempotency_key: str | None) -> Attempt:
        return self._attempts.new(source, idempotency_key)

    async def get(self, claim_id: str) -> Claim:
        return await self._database.read(lambda db: rows.get(db, claim_id))

    async def decide(self, order: Order, payment: Claimant, attempt: Attempt) -> Decision:
        """The decision as the ledger stands. `claim` and `attach` check it again, under a lock."""

        def read(connection: Connection) -> Decision:
            return self._decide(
                self._find(connection, order, payment, attempt), order, payment, attempt
            )

        return await self._database.read(read)

    async def claim(
        self, order: Order, payment: Claimant, attempt: Attempt, lease_until: float
    ) -> Claim | Decision:
        """A new claim, held by the attempt; or the decision, if that is no longer to buy."""

        def add(connection: Connection) -> Claim | Decision:
            lock_for_transaction(connection, payment.payer)
            found = self._find(connection, order, payment, attempt)
            if not isinstance(decision := self._decide(found, order, payment, attempt), Buy):
                return decision
            held = {"holder": attempt.token, "attended_by": attempt.token}
            attempt.may_hold_claim = True
            draft = replace(
                _draft(order, payment, attempt.idempotency), lease_until=lease_until, **held
            )
            return _insert(connection, payment.commit(connection, draft), found)

        claim = await self._database.write(add, durable=payment.needs_durable_claim)
        if isinstance(claim, Claim):
            await self._wait_for(claim, attempt)
        return claim

    async def add_paid(self, order: Order, payment: Claimant, paid: AlreadyPaidError) -> None:
        """The payer's money has come by itself, so they are owed any one order of its price."""

        def write(connection: Connection) -> None:
            lock_for_transaction(connection, payment.payer)
            same = select(c.id).where(c.nonce == payment.nonce, c.payer == payment.payer)
            at, any_order = time.time(), _any_order(order.price)
            owed: dict[str, Any] = {"fingerprint": any_order, "metered": False, **paid.columns}
            owed |= {"paid_at": at, "check_at": at + CONFIRM_SECONDS}
            if seen := connection.scalar(same):  # The scan of transfers may have been quicker.
                transition(connection, seen, "kept", **owed)
            else:
                rows.add(connection, replace(_draft(order, payment, None), state="paid", **owed))

        await self._database.write(write)

    async def attach(
        self, existing: ExistingClaim, order: Order, payment: Claimant, attempt: Attempt
    ) -> Decision:
        """Makes the attempt the one that waits for `existing`, unless that no longer covers it,
        and a fresh payment an alias of it. Returns the decision that holds now."""

        def write(connection: Connection) -> tuple[Decision, bool]:
            lock_for_transaction(connection, payment.payer)
            rows.get(connection, claim.id, lock=True)
            found = self._find(connection, order, payment, attempt)
            decision = decide(found, order, attempt)
            if isinstance(decision, Buy | Reject):
                return decision, False
            if (decision.existing.claim.id, decision.existing.same) != (claim.id, existing.same):
                return decision, False
            rows.change(connection, claim.id, attended_by=attempt.token)
            if claim.fingerprint == _any_order(order.price):
                chosen = {"product": order.product, "reruns_left": order.reruns}
                rows.change(connection, claim.id, fingerprint=order.fingerprint, **chosen)
            if existing.same != "payment":
                alias = {"state": "alias", "covered_by": claim.id, "delivered_at": time.time()}
                _insert(
                    connection,
                    replace(_draft(order, payment, attempt.idempotency), amount=0, **alias),
                    found,
                )
                payment.waive(connection)
                _forget_old_aliases(connection, claim.id)
            return decision, True

        claim = existing.claim
        decision, is_attached = await self._database.write(write)
        if is_attached:
            await self._wait_for(claim, attempt)
        return decision

    async def take_over(self, claim: Claim, attempt: Attempt, lease_until: float) -> bool:
        """Makes the attempt its holder. False if the claim has changed since it was read."""
        attempt.may_hold_claim = True
        unchanged = UPDATE.where(
            c.holder.is_not_distinct_from(claim.holder),
            c.stored_at.is_not_distinct_from(claim.stored_at),
            c.state == claim.state,
            c.failures == claim.failures,
        )
        values = {"claim": claim.id, "holder": attempt.token, "lease_until": lease_until}
        return bool(await self._database.change(unchanged, **values))

    async def record(self, claim: Claim, settlement: Settlement, *, submitted: bool) -> Claim:
        """Notes what became of an unsettled claim, which was `submitted` or only looked up."""

        def write(connection: Connection) -> Claim:
            now, at = rows.get(connection, claim.id, lock=True), time.time()
            if now.state not in UNSETTLED:
                return now
            match settlement:
                case Paid(tx):
                    paid = {"tx": tx, "paid_at": at, "check_at": at + CONFIRM_SECONDS}
                    now = transition(connection, now.id, "settled", **paid) or now
                    return _give_up_if_failed(connection, now)
                case Refused(final=True):
                    take_back(connection, now.id)
                    event = "expired_after_delivery" if now.delivered_at else "expired"
                    return transition(connection, now.id, event, check_at=None) or now
                case Refused():
                    soon = at + WATCH_SECONDS
                    return transition(connection, now.id, "declined", check_at=soon) or now
                case Unknown():
                    rows.change(connection, now.id, check_at=_next_check(now))
                    return (submitted and transition(connection, now.id, "resubmitted")) or now

        return await self._database.write(write)

    async def confirm(self, claim: Claim, paid: Paid) -> None:
        """The transfer is still on the chain, CONFIRM_SECONDS after it was first seen."""
        received = UPDATE.where(c.state.in_(RECEIVED))
        await self._database.change(received, claim=claim.id, tx=paid.tx, check_at=None)

    async def postpone(self, claim: Claim) -> None:
        """The chain could not be asked about it."""
        watched = UPDATE.where(c.check_at.is_not(None))
        await self._database.change(watched, claim=claim.id, check_at=_next_check(claim))

    async def reopen(self, claim: Claim) -> Claim | None:
        """A reorg has dropped its transfer."""
        return await self._database.write(lambda db: transition(db, claim.id, "reorged", tx=None))

    async def store(
        self, claim: Claim, order: Order, attempt: Attempt, fulfilled: Fulfilled
    ) -> tuple[Claim, Fulfilled | Unfulfillable | None]:
        """Stores the result and captures its cost. Returns the claim as it now is, and
        `fulfilled`, or why it could not be applied, or None if it may not be stored now."""

        def write(connection: Connection) -> tuple[Claim, Fulfilled | Unfulfillable | None]:
            if claim.stored_at:  # Pruning takes the same two locks, in this order.
                lock_for_removal(connection)
            now, at = rows.get(connection, claim.id, lock=True), time.time()
            # A result may wait in the ledger for its money; what `apply` does may not.
            may_store = now.state == "paid" or (now.state in UNSETTLED and not fulfilled.apply)
            if now.holder != attempt.token or not may_store:
                return now, None
            if fulfilled.apply and isinstance(why := fulfilled.apply(connection), Unfulfillable):
                return now, why
            changes = {"holder": None, "stored_at": at, "pruned_at": None, **fulfilled.usage}
            if now.stored_at:
                changes["reruns_left"] = now.reruns_left - 1
                self.results.remove(connection, now.id, now.payer)
            else:
                cost = min(fulfilled.cost, now.amount)
                changes["amount"] = self.funds[now.network].capture(connection, now, cost)
            rows.change(connection, now.id, **changes)
            self.results.add(connection, now.id, now.payer, packed, lasting=order.secret)
            return replace(now, **changes), fulfilled

        body = fulfilled.body
        packed = await in_thread_if(len(body) > _LARGE_RESULT, lambda: pack(body))
        return await self._database.write(write)

    async def release(self, claim: Claim, holder: str | None, *, failures: int = 0) -> Claim:
        """Lets go of a claim that `holder` has not filled. Its money goes back if that can be done
        at once. Otherwise the result stays owed, until MAX_FAILURES."""

        def write(connection: Connection) -> Claim:
            now = rows.get(connection, claim.id, lock=True)
            has_moved_on = (now.holder, now.stored_at) != (holder, claim.stored_at)
            if has_moved_on or (failures and now.delivered_at):
                return now
            if now.stored_at and failures < MAX_FAILURES:  # The work has been done once.
                rows.change(connection, now.id, holder=None)
                return replace(now, holder=None)
            changes = {"holder": None, "failures": min(now.failures + failures, MAX_FAILURES)}
            rows.change(connection, now.id, **changes)
            now = replace(now, **changes)
            if now.state == "paid" and self.funds[now.network].give_back(connection, now):
                return transition(connection, now.id, "returned") or now
            return _give_up_if_failed(connection, now)

        return await self._database.write(write)

    async def note_ending(self, attempt: Attempt) -> None:
        if attempt.ending == "delivered":
            claim_id, now = str(attempt.claim_id), time.time()
            await self._database.write(lambda db: rows.change(db, claim_id, delivered_at=now))
        else:
            values = {"claim": attempt.claim_id, "attempt": attempt.token, "attended_by": None}
            await self._database.change(_IF_ATTENDED, **values)

    async def disown(self, attempt: Attempt) -> None:
        """Tells the other replicas that an attempt that lost the database has stopped."""
        held = update(claims).where(c.holder == attempt.token)
        waiter = case((c.attended_by != attempt.token, c.attended_by))
        await self._database.change(held.values(lease_until=0, attended_by=waiter))

    async def due(self) -> list[Claim]:
        """The claims about which the chain should be asked now."""
        now = time.time()
        query = select(claims).where(c.check_at.is_not(None), c.check_at <= now)

        def is_being_settled(connection: Connection, claim: Claim) -> bool:
            is_new = claim.state == "pending" and claim.created_at > now - _FIRST_TRY_SECONDS
            return is_new and self._is_held(connection, claim)

        def read(connection: Connection) -> list[Claim]:
            soonest = rows.read(connection, query.order_by(c.check_at).limit(500))
            return [claim for claim in soonest if not is_being_settled(connection, claim)]

        return await self._database.read(read)

    async def unattended(self, which: ColumnElement[bool]) -> list[Claim]:
        """Those of the claims that no live attempt is working on."""

        def read(connection: Connection) -> list[Claim]:
            found = rows.read(connection, select(claims).where(which))
            return [claim for claim in found if not self._is_held(connection, claim)]

        return await self._database.read(read)

    async def _wait_for(self, claim: Claim, attempt: Attempt) -> None:
        attempt.claim_id = claim.id
        if attempt.ending:  # Its client left during the write, before there was a claim to tell.
            await self.note_ending(attempt)

    def _decide(
        self, found: list[ExistingClaim], order: Order, payment: Claimant, attempt: Attempt
    ) -> Decision:
        """`decide`, but with no new purchase while there is no room for its result."""
        if not isinstance(decision := decide(found, order, attempt), Buy):
            return decision
        error = self.results.error_for(payment.payer)
        return Reject(error) if error else decision

    def _find(
        self, connection: Connection, order: Order, payment: Claimant, attempt: Attempt
    ) -> list[ExistingClaim]:
        values = {"payer": payment.payer, "network": payment.network, "nonce": payment.nonce}
        asked = values | {"key": attempt.idempotency, "fingerprint": order.fingerprint}
        found = []
        for same, row in rows.related(connection, **asked, any_order=_any_order(order.price)):
            claim = rows.get(connection, row.covered_by) if row.covered_by else row
            is_held = claim.holder != attempt.token and self._is_held(connection, claim)
            is_awaited = self._attempts.is_waiting(connection, claim.attended_by)
            is_old = bool(claim.stored_at and claim.stored_at < time.time() - FRESH_SECONDS)
            found.append(ExistingClaim(claim, same, row, is_held, is_awaited, is_old))
        return sorted(found, key=lambda each: _PRECEDENCE.index(each.same))

    def _is_held(self, connection: Connection, claim: Claim) -> bool:
        is_leased = (claim.lease_until or 0) > time.time()
        return is_leased and self._attempts.is_working(connection, claim.holder)


def _next_check(claim: Claim) -> float:
    """The older a claim, the less often the chain is asked about it."""
    return (now := time.time()) + min(max(WATCH_SECONDS, (now - claim.created_at) / 4), 300)


def _any_order(price: int) -> str:
    return f"any order of {price}"


def _draft(order: Order, payment: Claimant, idempotency: str | None) -> Claim:
    return Claim(
        id=secrets.token_hex(16),
        network=payment.network,
        asset=payment.asset,
        payer=payment.payer,
        nonce=payment.nonce,
        amount=order.price,
        product=order.product,
        fingerprint=order.fingerprint,
        state="pending",
        created_at=time.time(),
        idempotency=idempotency,
        metered=order.metered,
        reruns_left=order.reruns,
    )


def _insert(connection: Connection, claim: Claim, found: list[ExistingClaim]) -> Claim:
    if found and found[0].same == "payment":  # An alias of a void claim, which may pay after all.
        connection.execute(delete(claims).where(c.id == found[0].row.id, c.state == "alias"))
    rows.add(connection, claim)
    return claim


def _forget_old_aliases(connection: Connection, claim_id: str) -> None:
    """Retries are free, so they must not fill the disk. A forgotten payment is simply unused."""
    aliases = select(c.id).where(c.covered_by == claim_id, c.state == "alias")
    old = aliases.order_by(c.created_at.desc()).offset(_ALIASES_KEPT)
    connection.execute(delete(claims).where(c.id.in_(old)))


def _give_up_if_failed(connection: Connection, claim: Claim) -> Claim:
    is_due = claim.failures >= MAX_FAILURES
    return (is_due and transition(connection, claim.id, "given_up")) or claim
