"""Settles with a key of our own, which holds only the ether for gas."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

import msgspec
import structlog
from eth_account import Account
from eth_utils.conversions import to_hex
from msgspec import Struct
from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select, update

from app.chain.reader import Chain
from app.chain.rpc import ChainError, RevertError
from app.chain.settlement import Refused, Unknown
from app.concurrency import every
from app.payments.settlers.settler import EscrowCall, Proof, Submitted
from app.settings import SettingsError
from app.store.db import Database
from app.store.locks import lock_file_or_fail
from app.store.prepared import Prepared
from app.store.tables import transactions
from app.telemetry import GAS
from tollbox.contract.x402.escrow import ESCROW

log = structlog.get_logger()

STUCK_SECONDS = 6
_QUIET_SECONDS = 30
# Nodes replace a transaction only for a tenth more.
_BUMP = 1.25
# A mined transaction is remembered this long, in case a reorg drops it.
_JOURNAL_SECONDS = 900
# In payments at the highest fee and the whole gas limit.
_RESERVE_FOR_HEALTH = 50
_RESERVE_TO_ACCEPT = 5
_t = transactions.c
_ADD = Prepared(insert(transactions))
_NAMED = select(transactions).where(_t.relayer == bindparam("mine"), _t.claim == bindparam("name"))
_LATEST = Prepared(_NAMED.order_by(_t.nonce.desc()))


class _Entry(Struct, frozen=True):
    relayer: str
    nonce: int
    claim: str
    data: bytes
    max_fee: int
    tip: int
    sent_at: float
    recipient: str | None = None
    gas: int | None = None


class Relayer:
    takes_channels = True

    def __init__(
        self, key: str, chain: Chain, database: Database, max_gwei: float, gas_limit: int
    ) -> None:
        try:
            self._account = Account.from_key(key)
        except ValueError:
            raise SettingsError("TOLLBOX_RELAYER_KEY must be a valid private key.") from None
        self.address: str = self._account.address
        self.name = f"{chain.network.chain_id}-{self.address}"
        self.in_use = (
            f"another server relays with {self.address}: give each its own TOLLBOX_RELAYER_KEY"
        )
        self._chain, self._database = chain, database
        self._ceiling, self._gas_limit = int(max_gwei * 10**9), gas_limit
        self._mine = _t.relayer == self.name
        self._numbering = asyncio.Lock()
        self._next: int | None = None
        self._ether: int | None = None
        self._base_fee = self._last_mined = 0
        self._tended_at = 0.0
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        lock = Path(tempfile.gettempdir(), f"tollbox-relayer-{self.name}.lock")
        self._stack.enter_context(lock_file_or_fail(lock, self.in_use))
        await self._stack.enter_async_context(every(2, self._tend_if_due))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def submit(self, claim_id: str, proof: Proof) -> Submitted | Refused | Unknown:
        if waiting := await self._send_again(claim_id):
            return waiting
        # Once a nonce is journaled its transaction must be mined, so gas is spent for certain.
        if refused := await self._chain.simulate(proof.authorization, urgent=True):
            return refused
        return await self._send_new(claim_id, proof.authorization.calldata())

    async def send(self, call: EscrowCall) -> Submitted | Refused | Unknown:
        if waiting := await self._send_again(call.name):
            return waiting
        tried = {"to": ESCROW, "data": to_hex(call.data), "gas": hex(call.most_gas)}
        try:
            await self._chain.ask("eth_call", tried, "latest", urgent=True)
        except RevertError as error:
            return Refused(str(error))
        return await self._send_new(call.name, call.data, ESCROW, call.most_gas)

    async def _send_again(self, name: str) -> Submitted | None:
        """If an earlier transaction by this name is yet to be mined."""
        found = await self._database.read(lambda db: _LATEST.run(db, mine=self.name, name=name))
        if found and (earlier := _Entry(*found[0])).nonce >= await self._mined():
            return Submitted(await self._send(earlier))
        return None

    async def _send_new(
        self, name: str, data: bytes, recipient: str | None = None, gas: int | None = None
    ) -> Submitted:
        tip = self._ceiling // 100
        max_fee = min(2 * await self._read_base_fee() + tip, self._ceiling)
        async with self._numbering:
            # If the write fails, it may still have happened; the journal is then read again.
            nonce, self._next = self._next, None
            nonce = await self._first_free_nonce() if nonce is None else nonce
            entry = _Entry(self.name, nonce, name, data, max_fee, tip, time.time(), recipient, gas)
            await self._database.write(lambda db: _ADD.run(db, **msgspec.structs.asdict(entry)))
            self._next = nonce + 1
        return Submitted(await self._send(entry))

    async def deploys_wallet(self, proof: Proof) -> bool:
        """Never: deploying means sending a call of the payer's choice."""
        return False

    def fault(self, reserve: int = _RESERVE_TO_ACCEPT) -> str | None:
        if self._ether is not None and self._ether < reserve * self._gas_limit * self._ceiling:
            return f"the relayer is low on gas: send ETH to {self.address}"
        if self._base_fee > self._ceiling:
            return "gas costs more than TOLLBOX_RELAYER_MAX_GWEI allows"
        return None

    async def check(self) -> str | None:
        self._ether = await self._chain.number("eth_getBalance", self.address, "latest")
        GAS.set(self._ether / 10**18)
        await self._read_base_fee()
        return self.fault(_RESERVE_FOR_HEALTH)

    async def tend(self) -> None:
        """Sends again, for a higher fee, whatever should have been mined by now."""
        any_entry = select(_t.nonce).where(self._mine).limit(1)
        if not await self._database.rows(any_entry):
            return
        try:
            await self.check()
            mined = self._last_mined = await self._mined()
            self._tended_at = time.monotonic()
        except ChainError:
            return
        async with self._numbering:
            if self._next is not None and mined > self._next:
                self._next = None  # Someone else has used the key.
        now = time.time()
        stuck = (_t.nonce >= mined) & (_t.sent_at < now - STUCK_SECONDS)
        for entry in await self._entries(stuck):
            await self._send(await self._bump(entry))
        old = (_t.nonce < mined) & (_t.sent_at < now - _JOURNAL_SECONDS)
        await self._database.change(delete(transactions).where(self._mine, old))

    async def _tend_if_due(self) -> None:
        """Asks the node when a transaction may be stuck, and otherwise only now and then."""
        overdue = _t.sent_at < time.time() - STUCK_SECONDS
        is_time = time.monotonic() - self._tended_at > _QUIET_SECONDS
        if is_time or await self._entries((_t.nonce >= self._last_mined) & overdue):
            await self.tend()

    async def _bump(self, entry: _Entry) -> _Entry:
        tip = int(entry.tip * _BUMP) + 1
        max_fee = min(max(int(entry.max_fee * _BUMP), 2 * self._base_fee + tip), self._ceiling)
        fees = {"max_fee": max_fee, "tip": min(tip, max_fee)} if max_fee > entry.max_fee else {}
        changes = {**fees, "sent_at": time.time()}
        this = update(transactions).where(self._mine, _t.nonce == entry.nonce)
        await self._database.change(this.values(changes))
        return msgspec.structs.replace(entry, **changes)

    async def _send(self, entry: _Entry) -> str:
        signed = self._account.sign_transaction(
            {
                "chainId": self._chain.network.chain_id,
                "nonce": entry.nonce,
                "to": entry.recipient or self._chain.network.usdc,
                "data": entry.data,
                "gas": entry.gas or self._gas_limit,
                "maxFeePerGas": entry.max_fee,
                "maxPriorityFeePerGas": entry.tip,
            }
        )
        try:
            raw = to_hex(bytes(signed.raw_transaction))
            await self._chain.ask("eth_sendRawTransaction", raw, urgent=True)
        except ChainError as error:
            # Not a refusal: the node may have it already, and `tend` tries again.
            log.warning(
                "relayer_send_failed", nonce=entry.nonce, claim=entry.claim, reason=str(error)
            )
        return to_hex(bytes(signed.hash))

    async def _entries(self, condition: ColumnElement[bool]) -> list[_Entry]:
        query = select(transactions).where(self._mine, condition)
        return [_Entry(*row) for row in await self._database.rows(query.order_by("nonce"))]

    async def _first_free_nonce(self) -> int:
        highest = select(func.max(_t.nonce)).where(self._mine)
        journaled: int | None = (await self._database.rows(highest))[0][0]
        pending = await self._chain.number("eth_getTransactionCount", self.address, "pending")
        return max(pending, 0 if journaled is None else journaled + 1)

    async def _mined(self) -> int:
        return await self._chain.number("eth_getTransactionCount", self.address, "latest")

    async def _read_base_fee(self) -> int:
        self._base_fee = int((await self._chain.head())["baseFeePerGas"], 16)
        return self._base_fee
