"""Sends the refunds that are due, from a wallet that holds a small float of USDC.

A refund is an authorization like any payment, and goes through the same settler. Its nonce comes
from the claim's id, so the token itself lets it move once, whatever crashes or is restored.
"""

import functools
import time

import msgspec
import structlog
from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.conversions import to_hex
from eth_utils.crypto import keccak
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from app.chain.reader import NONCE_USED
from app.chain.rpc import ChainError, errors_as_503
from app.chain.settlement import Paid, Refused
from app.payments.claim import Claim
from app.payments.credit import withdrawals
from app.payments.exact.exact_payment import ExactScheme
from app.payments.ledger import rows
from app.payments.ledger.claims import CONFIRM_SECONDS
from app.payments.ledger.rows import IS_DUE, c
from app.payments.settlers.settler import Proof
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.tables import claims, refunds
from tollbox.contract.errors import ConflictError
from tollbox.contract.x402.authorization import Authorization
from tollbox.contract.x402.offer import VALID_SECONDS, Offer

log = structlog.get_logger()

# After one replica has tried a refund, the others leave it alone for this long.
LEASE_SECONDS = 15
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 120
_DAY = 86400
_r = refunds.c


def refund_nonce(claim_id: str) -> str:
    return to_hex(keccak(text=f"tollbox refund {claim_id}"))


def signed_refund(proof: bytes) -> Authorization:
    return msgspec.msgpack.decode(proof, type=Proof).authorization


class Refunds:
    def __init__(
        self, database: Database, exact: ExactScheme, key: str | None, daily_cap: int
    ) -> None:
        """Without a key it sends nothing, and only learns what became of those already signed."""
        self._database, self._daily_cap = database, daily_cap
        self._chain, self._settlements = exact.chain, exact.settlements
        self._wallet: LocalAccount | None = Account.from_key(key) if key else None
        self._next_try: dict[str, tuple[float, float]] = {}
        """By claim: when, and the pause before it."""

    async def withdraw(self, account: str, wanted: int | None, key: str | None) -> list[Claim]:
        """Takes credit only for money that will be sent. Raises ApiError."""

        def write(connection: Connection) -> list[Claim]:
            lock_for_transaction(connection, "refunds")
            room = self._room(connection, held, read_at)
            return withdrawals.withdraw(connection, account, wanted, key, room)

        if key and (
            made := await self._database.read(
                lambda db: withdrawals.earlier(db, account, wanted, key)
            )
        ):
            return made
        if self._wallet is None:
            message = "You can withdraw $0.00: this server sends no refunds. Your credit is kept."
            raise ConflictError("cannot_withdraw", message, withdrawable=0)
        with errors_as_503():
            read_at, held = time.time(), await self._chain.balance(self._wallet.address)
        return await self._database.write(write)

    def _room(self, connection: Connection, held: int, read_at: float) -> int:
        """What more can be sent today, by a wallet that `held` so much at `read_at`."""
        due = select(func.sum(c.amount)).where(IS_DUE, c.amount <= self._daily_cap)
        unsigned = due.where(c.id.not_in(select(_r.claim)))
        since = select(func.sum(_r.amount)).join(claims, c.id == _r.claim)
        since = since.where(
            _is_todays(), c.state == "refunded", _r.try_at > read_at + CONFIRM_SECONDS
        )
        promised, waiting, sent = (int(connection.scalar(it) or 0) for it in (due, unsigned, since))
        return min(held - promised - sent, self._daily_cap - _signed_today(connection) - waiting)

    async def confirm_sent(self) -> None:
        """A refund that a reorg has dropped is due again."""
        sent = select(refunds, c.refund_tx).join(claims, c.id == _r.claim)
        sent = sent.where(_is_todays(), c.state == "refunded", _r.audited_tx.is_(None))
        for refund in await self._database.rows(sent.where(_r.try_at <= time.time())):
            try:
                receipt = await self._chain.receipt(refund.refund_tx)
            except ChainError:
                return
            if receipt and self._chain.paid_in(receipt, signed_refund(refund.proof)):
                this = update(refunds).where(_r.claim == refund.claim)
                await self._database.change(this, audited_tx=refund.refund_tx)
            else:
                log.warning("refund_reorged", claim=refund.claim)
                await self._database.write(functools.partial(_reopen, claim_id=refund.claim))

    async def send_due(self) -> None:
        # Only once a payment is confirmed: a reorg could otherwise take back what we refund.
        confirmed = select(claims).where(IS_DUE, c.check_at.is_(None))
        if self._wallet is None:
            confirmed = confirmed.where(c.id.in_(select(_r.claim)))
        due = await self._database.read(lambda db: rows.read(db, confirmed.order_by(c.created_at)))
        self._next_try = {each.id: self._next_try.get(each.id, (0, 0)) for each in due}
        for claim in due:
            at, pause = self._next_try[claim.id]
            if at > time.time():
                continue
            try:
                obstacle = await self._send(claim)
            except ChainError as error:
                obstacle = str(error)
            if obstacle:
                log.warning("refund_not_sent", claim=claim.id, reason=obstacle)
                pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
                self._next_try[claim.id] = (time.time() + pause, pause)

    async def _send(self, claim: Claim) -> str | None:
        """Returns what stood in the way, if anything did."""
        this = _r.claim == claim.id
        is_signed = await self._database.rows(select(_r.claim).where(this))
        if self._wallet and not is_signed and (obstacle := await self._sign(claim, self._wallet)):
            return obstacle
        # One replica at a time, or all but one would pay gas for a transaction that reverts.
        mine = update(refunds).where(this, _r.try_at <= time.time()).returning(refunds)
        mine = mine.values(try_at=time.time() + LEASE_SECONDS)
        if (refund := await self._database.write(lambda db: db.execute(mine).first())) is None:
            return None
        payer = signed_refund(refund.proof).payer
        transfer = {"payer": payer, "proof": refund.proof, "from_block": refund.from_block}
        find_out = self._settlements.resettle if self._wallet else self._settlements.verdict
        settlement = await find_out(
            replace(claim, id=f"refund-{claim.id}", state="pending", **transfer)
        )
        if isinstance(settlement, Paid):
            tx = settlement.tx

            def note(connection: Connection) -> None:
                rows.transition(connection, claim.id, "refunded", refund_tx=tx)
                later = time.time() + CONFIRM_SECONDS
                connection.execute(update(refunds).where(this).values(try_at=later))

            await self._database.write(note)
            log.info("refunded", claim=claim.id, payer=claim.payer, tx=tx)
            return None
        if isinstance(settlement, Refused) and settlement.final:  # It may now be signed anew.
            await self._database.change(delete(refunds).where(this))
        return repr(settlement)

    async def _sign(self, claim: Claim, wallet: LocalAccount) -> str | None:
        """Writes down a signed refund, if the cap and the float allow it."""
        nonce, until = refund_nonce(claim.id), int(time.time()) + VALID_SECONDS
        unsigned = Authorization(wallet.address.lower(), claim.payer, claim.amount, 0, until, nonce)
        signed = unsigned.signed_by(wallet, self._chain.network)
        from_block = await self._chain.scan_start()
        if refused := await self._chain.simulate(signed):
            if refused.reason != NONCE_USED:
                return f"{refused.reason}, from the refund wallet {wallet.address}"
            from_block = claim.from_block or 0  # It was sent, and a restored ledger has forgotten.
        proof = msgspec.msgpack.encode(
            Proof(signed, Offer("tollbox:refund", "A refund.", claim.amount))
        )

        def write(connection: Connection) -> str | None:
            lock_for_transaction(connection, "refunds")
            is_due = rows.get(connection, claim.id).state == "refund_due"
            if not is_due or connection.scalar(select(_r.claim).where(_r.claim == claim.id)):
                return None
            if _signed_today(connection) + claim.amount > self._daily_cap:
                return "it would pass TOLLBOX_REFUND_DOLLARS_A_DAY"
            row = {"claim": claim.id, "amount": claim.amount, "proof": proof, "try_at": 0}
            connection.execute(
                insert(refunds).values(from_block=from_block, created_at=time.time(), **row)
            )
            return None

        return await self._database.write(write)


def _is_todays() -> ColumnElement[bool]:
    return _r.created_at > time.time() - _DAY


def _signed_today(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(_r.amount)).where(_is_todays())) or 0)


def _reopen(connection: Connection, claim_id: str) -> None:
    rows.transition(connection, claim_id, "refund_missing", refund_tx=None)
