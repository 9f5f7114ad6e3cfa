"""Brings a ledger that was restored from a backup into line with what the chain shows since."""

import itertools
import secrets
import time
from collections.abc import Iterator, Sequence

from eth_utils.address import to_checksum_address
from msgspec.structs import replace
from sqlalchemy import Connection, delete, func, select

from app.accounting.corrections import give_up, keep
from app.accounting.refunds import refund_nonce, signed_refund
from app.accounting.scan import Progress, note_unclaimed
from app.accounting.totals import ATTENTION, total
from app.accounting.transfers import Transfer, read_transfers
from app.chain.channel_states import read_states
from app.chain.reader import Chain
from app.payments.channel import channel_rows
from app.payments.claim import Claim
from app.payments.credit import withdrawals
from app.payments.credit.accounts import take_back
from app.payments.credit.withdrawals import WITHDRAWAL
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.marks import read_mark, write_mark
from app.store.tables import agents, channels, claims, grants, refunds, service_keys
from app.units import iso
from tollbox.contract.money import dollars
from tollbox.contract.x402.usdc import address_topic

_RESTORED, _WALLET = "restored from", "refund wallet"
# Our clock and the chain's may differ.
_MARGIN_SECONDS = 120
_PROGRESS_SECONDS = 10
_CHANNELS_AT_ONCE = 100
# Withdrawals that were made and never sent leave gaps among an account's ids.
_IDS_AHEAD = 50
_UNKNOWABLE = """The chain cannot show what else happened after {at}:
  - a key or a workspace's URL that was replaced or revoked works again, and its successor does not
  - keys, workspaces, files, results and posts that were made are gone, and deleted ones are back
  - credit that was spent, and a channel's charges that were not collected, can be spent again"""


def mark_restored(connection: Connection, taken_at: float | None) -> None:
    """From now on no server starts without `reconcile`."""
    if read_mark(connection, _RESTORED) is None:
        tables = (claims, grants, agents, service_keys)
        latest = (connection.scalar(select(func.max(each.c.created_at))) for each in tables)
        at = taken_at or max(filter(None, latest), default=time.time())
        write_mark(connection, _RESTORED, repr(at))


async def reconcile(
    database: Database, chain: Chain, payee: str, refund_wallet: str | None, say: Progress
) -> None:
    """Reads the chain only if the ledger is marked as restored. Raises ChainError."""
    refund_wallet = refund_wallet and refund_wallet.lower()
    if (taken_at := await database.read(lambda db: read_mark(db, _RESTORED))) is None:
        await database.write(lambda db: _note_refund_wallet(db, refund_wallet))
        return
    head = await chain.head(fresh=True)
    last, since = int(head["number"], 16), int(head["timestamp"], 16) - float(taken_at)
    first = await chain.block_before(max(0, since) + _MARGIN_SECONDS)

    async def read(what: str, between: Sequence[object]) -> list[Transfer]:
        found, start = [], first
        while start <= last:
            say(f"Reading {what} from the chain: {last - start + 1} blocks to go.")
            some, start = await read_transfers(
                database, chain, between, start, last, _PROGRESS_SECONDS
            )
            found += some
        return found

    def write(connection: Connection) -> list[str]:
        lock_for_transaction(connection, "refunds")
        if read_mark(connection, _RESTORED) is None:  # Another replica was quicker.
            return []
        write_mark(connection, _RESTORED, None)
        note_unclaimed(connection, chain.network, arrived, first)
        said = [*_note_refunds(connection, sent, ours), *_unexplained(connection)]
        withdrawals.forget_ids(connection)
        return said

    proofs = await database.rows(select(refunds.c.proof))
    ours = {signed_refund(proof).payer for (proof,) in proofs}
    ours |= set(
        filter(None, (refund_wallet, await database.read(lambda db: read_mark(db, _WALLET))))
    )
    arrived = await read("payments", [None, address_topic(payee)])
    sent = await read("refunds", [[address_topic(each) for each in (payee, *sorted(ours))]])
    await _read_channels(database, chain)
    for line in (*await database.write(write), _UNKNOWABLE.format(at=iso(float(taken_at)))):
        say(line)


def _note_refund_wallet(connection: Connection, wallet: str | None) -> None:
    """So that a backup knows it, even if it is restored with another key."""
    lock_for_transaction(connection, "refunds")
    write_mark(connection, _WALLET, wallet or read_mark(connection, _WALLET))


async def _read_channels(database: Database, chain: Chain) -> None:
    def write(connection: Connection) -> None:
        for channel, state in zip(some, states, strict=True):
            channel_rows.note_state(connection, channel, state)

    every = await database.read(lambda db: channel_rows.read(db, select(channels).order_by("id")))
    for start in range(0, len(every), _CHANNELS_AT_ONCE):
        some = every[start : start + _CHANNELS_AT_ONCE]
        states = await read_states(chain, [each.id for each in some])
        await database.write(write)


def _note_refunds(connection: Connection, sent: list[Transfer], ours: set[str]) -> Iterator[str]:
    """Sets the money that left against what its receivers are owed, so that none leaves twice."""
    wallets = {each.payee for each in sent}
    theirs = rows.read(connection, select(claims).where(c.payer.in_(wallets)))
    known = {(each.payer, each.refund_tx) for each in theirs}
    by_nonce, customers = {refund_nonce(it.id): it for it in theirs}, {it.payer for it in theirs}
    unknown = [it for it in sent if it.payee in customers and (it.payee, it.tx) not in known]
    for transfer in sorted(unknown, key=lambda each: each.nonce not in by_nonce):
        left, is_automatic = 0, transfer.payer in ours and transfer.is_authorized
        if claim := by_nonce.get(transfer.nonce):
            take_back(connection, claim.id)
            _refunded(connection, claim, transfer)
        elif is_automatic:
            left = _note_withdrawal(connection, transfer)
        elif not _pay_debt_of_its_size(connection, transfer):
            left = transfer.amount
        receiver = to_checksum_address(transfer.payee)
        rest = f"; ${dollars(left)} of it matches no debt or credit" if left else ""
        yield f"{transfer.tx} has since sent ${dollars(transfer.amount)} to {receiver}{rest}."


def _note_withdrawal(connection: Connection, transfer: Transfer) -> int:
    """Takes it from the wallet's credit, then from its unexplained payments. Returns the rest."""
    paid_for = select(grants.c.account).join(claims, c.id == grants.c.claim).distinct()
    accounts = connection.scalars(paid_for.where(c.payer == transfer.payee)).all()
    named: dict[str, str | None] = {
        account: claim_id
        for account in accounts
        for claim_id in itertools.islice(withdrawals.next_ids(connection, account), _IDS_AHEAD)
        if refund_nonce(claim_id) == transfer.nonce
    }
    if not named and _pay_debt_of_its_size(connection, transfer):
        return 0
    left = transfer.amount
    for account, claim_id in (named or dict.fromkeys(sorted(accounts))).items():
        parts = withdrawals.unspent(connection, account).get(transfer.payee, {})
        if (amount := min(left, sum(parts.values()))) or claim_id:
            made = withdrawals.add(
                connection, account, transfer.payee, amount, parts, claim_id=claim_id
            )
            _refunded(connection, made, transfer)
            left -= amount
    for claim in _debts(connection, transfer.payee):
        if claim.state == "unexplained" and left:
            part = claim if claim.amount <= left else _split(connection, claim, left)
            _refunded(connection, part, transfer)
            left -= part.amount
    return left


def _split(connection: Connection, claim: Claim, amount: int) -> Claim:
    """Keeps an unexplained payment, and owes it anew in two parts. Returns that of `amount`."""
    keep(connection, claim.id)
    for size in (claim.amount - amount, amount):
        name = secrets.token_hex(16)
        part = replace(claim, id=name, nonce=name, amount=size, network=WITHDRAWAL, tx=None)
        rows.add(connection, part)
    return part


def _pay_debt_of_its_size(connection: Connection, transfer: Transfer) -> bool:
    for claim in _debts(connection, transfer.payee):
        if claim.amount == transfer.amount:
            _refunded(connection, claim, transfer)
            return True
    return False


def _debts(connection: Connection, wallet: str) -> list[Claim]:
    owed = select(claims).where(
        c.payer == wallet, ATTENTION["refund due"] | ATTENTION["unexplained"]
    )
    return rows.read(connection, owed.order_by(c.amount.desc(), c.state))


def _refunded(connection: Connection, claim: Claim, transfer: Transfer) -> None:
    connection.execute(delete(refunds).where(refunds.c.claim == claim.id))
    give_up(connection, claim.id)
    rows.transition(connection, claim.id, "refunded", refund_tx=transfer.tx)


def _unexplained(connection: Connection) -> Iterator[str]:
    count, amount = total(connection, ATTENTION["unexplained"])
    if count:
        yield (
            f"Payments that bought something unknown: {count}, of ${dollars(amount)}. They stay "
            "listed until you run `tollbox ledger refund` or `tollbox ledger close` for each."
        )
