"""Paying per call: the checks that an x402 authorization passes before it is claimed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

import msgspec
import structlog
from sqlalchemy import Connection

from app.payments.chain import (
    BAD_SIGNATURE,
    EXPIRED,
    NO_FUNDS,
    NONCE_USED,
    NOT_YET_VALID,
    ChainError,
)
from app.payments.claim import Claim
from app.payments.ledger import WATCH_SECONDS, Ledger
from app.payments.order import Payment, Visit
from app.payments.rail import Rail
from app.payments.settlement import Proof, Settlement
from app.payments.wire import Offer, Tender
from app.refusals import TooManyError, UnavailableError, UnpaidError
from app.settings import dollars

log = structlog.get_logger()

MIN_SECONDS_LEFT = 6
MAX_SECONDS_LEFT = 24 * 3600
_FUNDS_PATIENCE = 10
# Little can change in this time that could not also change between sending and mining.
_FRESH_SECONDS = 0.02
_EXPLAINED = {
    BAD_SIGNATURE: "The signature is not the payer's, for this chain and token.",
    NONCE_USED: "This authorization has been used or cancelled. Sign a new one.",
    EXPIRED: f"validBefore must be from {MIN_SECONDS_LEFT} seconds to 24 hours ahead.",
    NOT_YET_VALID: "validAfter must be in the past.",
    NO_FUNDS: "The wallet holds too little USDC.",
}


class WalletPayment(Payment):
    def __init__(self, rail: Rail, tender: Tender, offer: Offer) -> None:
        self._rail, self._tender = rail, tender
        self._authorization = tender.authorization
        self._offer = offer
        self.network, self.asset = rail.terms.network.caip2, rail.terms.network.usdc.lower()
        self.payer, self.nonce = tender.authorization.payer, tender.authorization.nonce
        self._is_undeployed = False
        self._balance = self._from_block = self._promised = 0
        self._read_at = 0.0

    @property
    def _proof(self) -> Proof:
        return Proof(self._authorization, self._offer)

    async def authenticate(self, visit: Visit) -> None:
        terms, tender = self._rail.terms, self._tender
        if tender.scheme != "exact":
            self._refuse(visit, "unsupported_scheme", "The scheme must be exact.")
        if tender.network not in (terms.network.name, terms.network.caip2):
            self._refuse(visit, "invalid_network", f"The network must be {terms.network.name}.")
        if self._authorization.payee != terms.payee.lower():
            reason = "invalid_exact_evm_payload_recipient_mismatch"
            self._refuse(visit, reason, f"The payee must be {terms.payee}.")
        if self._authorization.is_signed_by_key(terms.network):
            return
        # Anyone can name a known payer, so without its signature the source gets no exemption.
        self._check_source(visit)
        async with self._asking():
            if await self._rail.chain.wallet_accepts(self._authorization):
                return
        if self._authorization.needs_deployment:
            self._is_undeployed = await self._rail.settler.deploys_wallet(self._proof)
        if not self._is_undeployed:
            self._refuse(visit, BAD_SIGNATURE)

    async def check_unspent(self, visit: Visit) -> None:
        self._check_time(visit)
        async with self._asking():
            if await self._rail.chain.is_used(self._authorization):
                self._refuse(visit, NONCE_USED)

    @asynccontextmanager
    async def funded(self, price: int, visit: Visit) -> AsyncIterator[None]:
        rail = self._rail
        if self._authorization.value != price:
            reason = "invalid_exact_evm_payload_authorization_value_mismatch"
            self._refuse(visit, reason, f"The value must be {price} (${dollars(price)}).")
        if not await rail.recognise(self.payer):
            self._check_source(visit)
        rail.check_welcome(self.payer)
        patience = time.monotonic() + _FUNDS_PATIENCE
        await self._read_funds(visit)
        while (is_short := rail.promised[self.payer] + price > self._balance) or (
            not rail.has_room_for(self.payer)
        ):
            if time.monotonic() > patience:
                raise TooManyError("payments_pending", "Earlier payments are still settling.")
            await asyncio.sleep(0.25 if is_short else 0.05)
            rail.check_welcome(self.payer)
            if is_short:
                await self._read_funds(visit)
        self._promise(price)
        try:
            yield
        finally:
            self._promise(0)

    def charge(self, connection: Connection, claim: Claim) -> bool:
        if self._authorization.valid_before < time.time() + MIN_SECONDS_LEFT:
            raise UnavailableError("busy", "The payment expired in the queue, and was not charged.")
        if Ledger.unsettled(connection, self.payer, self._read_at) + claim.amount > self._balance:
            return False
        claim.proof, claim.from_block = msgspec.msgpack.encode(self._proof), self._from_block
        claim.check_at = time.time() + WATCH_SECONDS
        return True

    def waive(self, connection: Connection) -> None:
        """The authorization is never sent, and so expires."""

    async def settle(self, claim: Claim, *, again: bool) -> Settlement:
        just_checked = not again and time.time() - self._read_at < _FRESH_SECONDS
        try:
            return await self._rail.settle(claim, again=again, just_checked=just_checked)
        finally:
            self._promise(0)

    def _promise(self, amount: int) -> None:
        promised = self._rail.promised
        promised[self.payer] += amount - self._promised
        self._promised = amount
        if not promised[self.payer]:
            del promised[self.payer]

    async def _read_funds(self, visit: Visit) -> None:
        self._check_time(visit)
        chain, self._read_at = self._rail.chain, time.time()
        async with self._asking():
            self._from_block = await chain.scan_start()
            self._balance, refusal = await asyncio.gather(
                chain.balance(self.payer), chain.simulate(self._authorization)
            )
        if refusal is not None and not (self._is_undeployed and refusal.reason == BAD_SIGNATURE):
            self._refuse(visit, refusal.reason)
        if self._balance < self._authorization.value:
            self._refuse(visit, NO_FUNDS)

    def _check_time(self, visit: Visit) -> None:
        now = time.time()
        if not now + MIN_SECONDS_LEFT <= self._authorization.valid_before <= now + MAX_SECONDS_LEFT:
            self._refuse(visit, EXPIRED)
        if self._authorization.valid_after > now:
            self._refuse(visit, NOT_YET_VALID)

    def _check_source(self, visit: Visit) -> None:
        if self._rail.bad_payments.is_spent(visit.source):
            raise TooManyError("too_many_bad_payments", "Too many bad payments from this address.")

    def _refuse(self, visit: Visit, reason: str, message: str | None = None) -> NoReturn:
        self._check_source(visit)
        self._rail.bad_payments.spend(visit.source)
        raise UnpaidError(reason, message or _EXPLAINED.get(reason, "USDC refuses this transfer."))

    @staticmethod
    @asynccontextmanager
    async def _asking() -> AsyncIterator[None]:
        try:
            yield
        except ChainError as error:
            log.warning("chain_unreachable", reason=str(error))
            raise UnavailableError("chain_unreachable", "The chain does not answer.") from None
