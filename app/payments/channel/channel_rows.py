"""A channel's row in the ledger, and the statements that read and change it."""

import secrets
import time
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection, Executable, bindparam, insert, select, text, update

from app.chain.channel_states import State
from app.payments.claim import Claim
from app.payments.ledger import rows as claim_rows
from app.store.locks import lock_for_transaction
from app.store.prepared import Prepared
from app.store.tables import channels
from tollbox.contract.x402.escrow import Config, Voucher

CHANNEL = "channel"
"""The network of a claim that a voucher paid. Its asset is the channel's id."""

ch = channels.c
WATCHED = select(channels).where(text("(charged > swept OR refunding > 0)"))
"""The channels whose money has yet to reach the payee or the payer."""
UNSPENT = select(ch.id).where(ch.balance > ch.charged)
_BY_ID = select(channels).where(ch.id == bindparam("channel"))
_GET, _LOCK = Prepared(_BY_ID), Prepared(_BY_ID.with_for_update())
_CHANGE = Prepared(update(channels).where(ch.id == bindparam("channel")))


class KeyedRefund(Struct, frozen=True):
    """A refund that was asked for with an Idempotency-Key."""

    idempotency: str
    asked: int | None
    amount: int
    nonce: int


class Channel(Struct, kw_only=True):
    id: str
    config: Config
    charged: int = 0
    """What all its calls have cost."""
    voucher: Voucher | None = None
    """Of the last call that was charged, so it covers `charged`."""
    open_claim: str | None = None
    """The call that is under way. A channel pays for one at a time."""
    unclaimed_since: float | None = None
    refunding: int = 0
    """What we have agreed to give back under `refund_nonce`."""
    swept: int = 0
    """How much of `claimed` is known to have reached the payee."""
    try_at: float = 0
    """Until then, one replica has its claim or its refund in hand."""
    keyed_refund: KeyedRefund | None = None
    """The latest."""

    # As the chain showed it at `read_at`. chain.escrow.State explains these.
    balance: int = 0
    claimed: int = 0
    withdrawing: int = 0
    withdrawal_at: int = 0
    refund_nonce: int = 0
    block: int = 0
    read_at: float = 0

    @property
    def spendable(self) -> int:
        """The largest voucher that its money is sure to cover."""
        return self.balance - self.withdrawing - self.refunding

    @property
    def claimable(self) -> int:
        """The total to claim. It is below `charged` only after a reorg or a missed withdrawal."""
        return min(self.charged, self.balance, self.voucher.most if self.voucher else 0)

    def describe(self) -> dict[str, Any]:
        """The scheme's `channelState`."""
        return {
            "channelId": self.id,
            "balance": str(self.balance),
            "totalClaimed": str(self.claimed),
            "withdrawRequestedAt": self.withdrawal_at,
            "refundNonce": str(self.refund_nonce),
            "chargedCumulativeAmount": str(self.charged),
        }


def _channel(columns: Iterable[Any]) -> Channel:
    row = dict(zip(ch.keys(), columns, strict=True))
    for name, kind in (("config", Config), ("voucher", Voucher), ("keyed_refund", KeyedRefund)):
        row[name] = row[name] and msgspec.msgpack.decode(row[name], type=kind)
    return Channel(**row)


def _columns(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: msgspec.msgpack.encode(value) if isinstance(value, Struct) else value
        for name, value in values.items()
    }


def read(connection: Connection, statement: Executable) -> list[Channel]:
    return list(map(_channel, connection.execute(statement)))


def find(connection: Connection, channel_id: str, *, lock: bool = False) -> Channel | None:
    found = (_LOCK if lock else _GET).run(connection, channel=channel_id)
    return _channel(found[0]) if found else None


def locked(connection: Connection, channel_id: str) -> Channel:
    return _channel(_LOCK.run(connection, channel=channel_id)[0])


def change(connection: Connection, channel: Channel, **values: Any) -> Channel:
    _CHANGE.run(connection, channel=channel.id, **_columns(values))
    return replace(channel, **values)


def note_state(connection: Connection, channel: Channel, state: State) -> Channel:
    """Stores what the chain shows. A channel gets its row when it first holds money."""
    lock_for_transaction(connection, channel.id)
    if (now := find(connection, channel.id, lock=True)) is None:
        if not state.balance:
            return channel
        now = Channel(id=channel.id, config=channel.config)
        connection.execute(insert(channels).values(_columns(asdict(now))))
    if state.block < now.block:  # From a node that is behind.
        return now
    if (charged := max(now.charged, state.claimed)) > now.charged:
        claim_rows.add(connection, _forgotten_calls(now, charged - now.charged))
    since = None if state.claimed == charged else now.unclaimed_since
    if state.claimed < charged and (since is None or state.claimed > now.claimed):
        since = time.time()
    ours = {"charged": charged, "unclaimed_since": since, "swept": min(now.swept, state.claimed)}
    if now.refunding and (state.refund_nonce > now.refund_nonce or state.balance <= state.claimed):
        ours |= {"refunding": 0, "try_at": 0}
    return change(connection, now, read_at=time.time(), **ours, **asdict(state))


def _forgotten_calls(channel: Channel, cost: int) -> Claim:
    """Stands for the calls that the chain shows and a ledger restored from a backup does not."""
    name, now = secrets.token_hex(16), time.time()
    return Claim(
        id=name,
        network=CHANNEL,
        asset=channel.id,
        payer=channel.config.payer_authorizer,
        nonce=name,
        amount=cost,
        product="forgotten",
        fingerprint="",
        state="paid",
        created_at=now,
        paid_at=now,
        stored_at=now,
        delivered_at=now,
    )
