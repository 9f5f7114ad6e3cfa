"""A payment by x402 authorization: the checks that it passes before it is claimed."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from app.chain.reader import BAD_SIGNATURE, EXPIRED, NO_FUNDS, NONCE_USED, NOT_YET_VALID, Chain
from app.chain.rpc import ChainError, errors_as_503
from app.chain.settlement import Paid, Settlement
from app.payments.attempt import Attempt
from app.payments.claim import Claim
from app.payments.exact.payers import Payers, unsettled
from app.payments.exact.settlements import Settlements
from app.payments.ledger.claims import WATCH_SECONDS
from app.payments.order import Order
from app.payments.outage import cannot_settle
from app.payments.payment import AlreadyPaidError, Payment, too_little
from app.payments.settlers.settler import Proof, Settler
from tollbox.contract.errors import TooManyError, UnavailableError, UnpaidError
from tollbox.contract.money import dollars
from tollbox.contract.x402.offer import Offer
from tollbox.contract.x402.wire import PaymentPayload, Terms

MIN_SECONDS_LEFT = 6
MAX_SECONDS_LEFT = 24 * 3600
_FUNDS_PATIENCE = 10
_SEARCH_SECONDS = 180
_EXPLAINED = {
    BAD_SIGNATURE: "The signature is not the payer's, for this chain and token.",
    NONCE_USED: "This authorization has been used or cancelled. Sign a new one.",
    EXPIRED: f"validBefore must be from {MIN_SECONDS_LEFT} seconds to 24 hours ahead: "
    "check your clock.",
    NOT_YET_VALID: "validAfter must be in the past: check your clock.",
}


class ExactScheme(Struct, frozen=True):
    """What all payments of this kind share."""

    terms: Terms
    chain: Chain
    settler: Settler
    payers: Payers
    settlements: Settlements

    def fault(self) -> str | None:
        """Why a payment would not settle now, from what is already known."""
        return self.chain.fault() or self.settler.fault()

    async def check(self) -> str | None:
        """The same, after asking the node and the settler."""
        try:
            await self.chain.head(fresh=True)
            return await self.settler.check() or self.chain.fault()
        except ChainError as error:
            return str(error)


class ExactPayment(Payment):
    def __init__(self, scheme: ExactScheme, payload: PaymentPayload, offer: Offer) -> None:
        self._terms, self._chain, self._payers = scheme.terms, scheme.chain, scheme.payers
        self._settler, self._settlements = scheme.settler, scheme.settlements
        self._fault = scheme.fault
        self._payload, self._authorization = payload, payload.authorization
        self._proof = Proof(payload.authorization, offer)
        self.network, self.asset = self._terms.network.caip2, self._terms.network.usdc.lower()
        self.payer, self.nonce = self._authorization.payer, self._authorization.nonce
        self._is_undeployed = False
        self._balance = self._from_block = 0
        self._read_at = 0.0

    async def authenticate(self, order: Order, attempt: Attempt) -> None:
        terms = self._terms
        if self._payload.scheme != "exact":
            self._refuse(attempt, "unsupported_scheme", "The scheme must be exact.")
        if self._payload.network not in (terms.network.name, terms.network.caip2):
            self._refuse(attempt, "invalid_network", f"The network must be {terms.network.name}.")
        if self._authorization.payee != terms.payee.lower():
            reason = "invalid_exact_evm_payload_recipient_mismatch"
            self._refuse(attempt, reason, f"The payee must be {terms.payee}.")
        if self._authorization.is_signed_by_key(terms.network):
            return
        # Anyone can name a known payer, so without its signature the source gets no exemption.
        self._payers.check_source(attempt.source)
        with errors_as_503():
            if await self._chain.wallet_accepts(self._authorization):
                return
        if self._authorization.needs_deployment:
            self._is_undeployed = await self._settler.deploys_wallet(self._proof)
        if not self._is_undeployed:
            self._refuse(attempt, BAD_SIGNATURE)

    async def check_unspent(self, attempt: Attempt) -> None:
        self._check_time(attempt)
        with errors_as_503():
            if await self._chain.is_used(self._authorization):
                self._refuse(attempt, NONCE_USED)

    @asynccontextmanager
    async def reserve(self, ceiling: int, attempt: Attempt) -> AsyncIterator[None]:
        if self._authorization.value != ceiling:
            reason = "invalid_exact_evm_payload_authorization_value_mismatch"
            self._refuse(attempt, reason, f"The value must be {ceiling} (${dollars(ceiling)}).")
        if not await self._payers.is_customer(self.payer):
            self._payers.check_source(attempt.source)
        await self._wait_for_funds(ceiling, attempt)
        self._payers.hold(self.payer, self.nonce, ceiling)
        try:
            yield
        finally:
            self._payers.release(self.payer, self.nonce)

    def commit(self, connection: Connection, draft: Claim) -> Claim:
        if self._authorization.valid_before < time.time() + MIN_SECONDS_LEFT:
            raise UnavailableError("busy", "The payment expired in the queue, and was not charged.")
        # Another replica may have claimed the same funds since `reserve`.
        promised = sum(unsettled(connection, self.payer, self._read_at).values())
        if promised + draft.amount > self._balance:
            raise _payments_pending()
        proof, check_at = msgspec.msgpack.encode(self._proof), time.time() + WATCH_SECONDS
        settling = {"proof": proof, "from_block": self._from_block, "check_at": check_at}
        return replace(draft, metered=False, **settling)

    async def settle(self, claim: Claim) -> Settlement:
        try:
            return await self._settlements.settle(claim)
        finally:
            self._payers.release(self.payer, self.nonce)

    def receipt(self, version: int, tx: str = "", reason: str = "") -> dict[str, Any]:
        return self._terms.receipt(self.payer, version, tx, reason)

    async def _wait_for_funds(self, price: int, attempt: Attempt) -> None:
        """Returns once the balance covers this payment beside the wallet's unsettled ones."""
        deadline = time.monotonic() + _FUNDS_PATIENCE
        await self._read_funds(attempt)
        while True:
            promised = await self._payers.promised(self.payer, self._read_at)
            if promised + price <= self._balance and self._payers.has_room_for(self.payer):
                self._check_accepted()
                return
            if time.monotonic() > deadline:
                raise _payments_pending()
            await asyncio.sleep(0.2)
            self._check_accepted()
            # The node is asked again only once one of the others has settled, or has gone.
            if await self._payers.promised(self.payer, time.time()) < promised:
                await self._read_funds(attempt)

    def _check_accepted(self) -> None:
        if fault := self._fault():
            raise cannot_settle(fault)
        self._payers.check_wallet(self.payer)

    async def _read_funds(self, attempt: Attempt) -> None:
        self._check_time(attempt)
        self._read_at = time.time()
        with errors_as_503():
            self._from_block = await self._chain.scan_start()
            self._check_accepted()
            self._balance, refused = await asyncio.gather(
                self._chain.balance(self.payer), self._chain.simulate(self._authorization)
            )
        if refused and refused.reason == NONCE_USED:
            await self._check_not_paid_to_us(attempt)
        if refused and not (self._is_undeployed and refused.reason == BAD_SIGNATURE):
            self._refuse(attempt, refused.reason)
        if self._balance < self._authorization.value:
            self._refuse(attempt, NO_FUNDS)

    async def _check_not_paid_to_us(self, attempt: Attempt) -> None:
        """Anyone who sees an authorization can submit it. The ledger's own scan finds the older."""
        if not self._payers.may_search(attempt.source):
            return
        with errors_as_503():
            first = await self._chain.block_before(_SEARCH_SECONDS)
            verdict = await self._chain.verdict(self._authorization, first)
        if isinstance(verdict, Paid):
            raise AlreadyPaidError(msgspec.msgpack.encode(self._proof), verdict.tx, first)

    def _check_time(self, attempt: Attempt) -> None:
        now = time.time()
        if not now + MIN_SECONDS_LEFT <= self._authorization.valid_before <= now + MAX_SECONDS_LEFT:
            self._refuse(attempt, EXPIRED)
        if self._authorization.valid_after > now:
            self._refuse(attempt, NOT_YET_VALID)

    def _refuse(self, attempt: Attempt, reason: str, message: str | None = None) -> NoReturn:
        self._payers.note_bad_payment(attempt.source)
        if reason == NO_FUNDS:
            message = too_little(self.payer, self._terms.network, self._authorization.value)
        raise UnpaidError(reason, message or _EXPLAINED.get(reason, "USDC refuses this transfer."))


def _payments_pending() -> TooManyError:
    return TooManyError("payments_pending", "Earlier payments are still settling.")
