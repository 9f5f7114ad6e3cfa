"""Keeps a ledger with the chain whose money it records, so that play money never becomes real."""

import asyncio
from pathlib import Path

from sqlalchemy import Connection, select

from app.chain.channel_states import read_states
from app.chain.reader import Chain
from app.payments.channel import channel_rows
from app.payments.ledger import rows
from app.payments.ledger.rows import c
from app.payments.settlers.settler import Proof
from app.settings import SettingsError
from app.store.db import Database
from app.store.locks import lock_for_transaction
from app.store.marks import read_mark, write_mark
from app.store.tables import channels, claims
from tollbox.contract.x402.networks import NETWORKS

LOCAL = "the local chain of `tollbox dev`"
LOCAL_FOLDER = "chain"
"""In the data folder. The local chain has Base Sepolia's id, so its payments look the same."""
_ORIGIN = "chain"
# A reorg may have dropped one payment, but not this many.
_SAMPLE = 5


def check_origin(connection: Connection, data_dir: Path, wanted: str) -> None:
    """`wanted` is a network's name, or LOCAL. Raises SettingsError if the ledger has another."""
    marked = read_mark(connection, _ORIGIN)
    if (origin := marked or _origin(connection, data_dir) or wanted) != wanted:
        is_guess = origin == LOCAL and not marked
        other = f". If all its payments are real, remove {data_dir / LOCAL_FOLDER}"
        raise _refusal(origin, wanted, other if is_guess else "")


def bind_origin(connection: Connection, data_dir: Path, wanted: str) -> None:
    """The same, and from now on the ledger belongs to `wanted`."""
    lock_for_transaction(connection, _ORIGIN)
    check_origin(connection, data_dir, wanted)
    if read_mark(connection, _ORIGIN) is None:
        write_mark(connection, _ORIGIN, wanted)


async def check_payments_are_on(database: Database, chain: Chain) -> None:
    """Raises SettingsError if the node knows none of the latest payments; or ChainError."""
    confirmed = (
        (c.state == "paid") & c.tx.is_not(None) & c.proof.is_not(None) & c.check_at.is_(None)
    )
    latest = select(claims).where(confirmed).order_by(c.paid_at.desc()).limit(_SAMPLE)
    paid = await database.read(lambda db: rows.read(db, latest))
    known = await asyncio.gather(*(chain.is_used(Proof.of(each).authorization) for each in paid))
    swept = select(channels.c.id).where(channels.c.swept > 0).limit(_SAMPLE)
    if not known and (ids := [each.id for each in await database.rows(swept)]):
        known = [state.claimed > 0 for state in await read_states(chain, ids)]
    if known and not any(known):
        raise _refusal("another chain", "the one at TOLLBOX_RPC_URL")


def _origin(connection: Connection, data_dir: Path) -> str | None:
    """Of a ledger from before they were marked."""
    networks = {each.caip2: each.name for each in NETWORKS.values()}
    tokens = {each.usdc.lower(): each.name for each in NETWORKS.values()}
    paid_on = connection.scalar(select(c.network).where(c.network.in_(networks)).limit(1))
    opened = channel_rows.read(connection, select(channels).limit(1))
    found = networks.get(paid_on or "") or next((tokens[it.config.token] for it in opened), None)
    return LOCAL if found != "base" and (data_dir / LOCAL_FOLDER).exists() else found


def _refusal(origin: str, wanted: str, other_fix: str = "") -> SettingsError:
    return SettingsError(
        f"this ledger belongs to {origin}, not to {wanted}: give it a new TOLLBOX_DATA_DIR, and a "
        f"new database if TOLLBOX_DATABASE_URL is set{other_fix}"
    )
