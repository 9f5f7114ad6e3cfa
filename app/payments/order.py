"""The gate's two interfaces: what is sold, and what it is paid with."""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from app.payments.claim import Claim
from app.payments.settlement import Settlement


class Goods(Struct, frozen=True):
    body: bytes
    """A JSON object. It is stored and replayed, so it holds no secret."""
    apply: Callable[[Connection], object] | None = None
    """Runs once, in the transaction that stores the body, and only if the money is in."""
    lasting: bool = False
    """Never pruned."""


Work = Callable[[Claim], Awaitable[Goods]]


class Order(ABC):
    product: str
    seconds: float = 0
    """The longest that the work can take."""
    secret = False
    """Whether the answer holds a secret, which a replayed payment never gets."""

    def __init__(self, price: int, *request: object) -> None:
        self.price = price
        described = msgspec.msgpack.encode((self.product, request), order="deterministic")
        self.fingerprint = hashlib.sha256(described).hexdigest()

    @abstractmethod
    def reserve(self, payer: str) -> AbstractAsyncContextManager[Work]:
        """Holds what the work needs, so that nobody pays for what there is no room for."""

    async def reveal(self, body: bytes) -> bytes:
        """The answer, from the stored body. A `secret` order makes a new secret each time."""
        return body


class Paperwork(Order):
    """An order that needs no room, since all that it does is write to the database."""

    def reserve(self, payer: str) -> AbstractAsyncContextManager[Work]:
        return nullcontext(self.work)

    @abstractmethod
    async def work(self, claim: Claim) -> Goods: ...


class Visit:
    """One request at the gate."""

    def __init__(self, token: str, source: str, idempotency_key: str | None) -> None:
        self.token, self.source = token, source
        self.idempotency = idempotency_key and hashlib.sha256(idempotency_key.encode()).hexdigest()
        self.attends: str | None = None
        self.has_left = False
        self.borrowed = 0
        self.paid: asyncio.Future[Claim] = asyncio.get_running_loop().create_future()
        """Done once the money is in. No output may leave before."""

    def admit(self, claim: Claim) -> None:
        if not self.paid.done():
            self.paid.set_result(claim)


class Payment(ABC):
    """Every check raises a RefusalError, and has charged nothing when it does."""

    network: str
    asset: str
    payer: str
    nonce: str

    @abstractmethod
    async def authenticate(self, visit: Visit) -> None:
        """Checks that it comes from its payer, and is meant for us."""

    @abstractmethod
    async def check_unspent(self, visit: Visit) -> None:
        """Checks that nobody can have copied it from the chain."""

    @abstractmethod
    def funded(self, price: int, visit: Visit) -> AbstractAsyncContextManager[None]:
        """Checks that it can be settled, and sets the money aside against the payer's others."""

    @abstractmethod
    def charge(self, connection: Connection, claim: Claim) -> bool:
        """Completes a new claim, in its transaction. False if the funds must be read again."""

    @abstractmethod
    def waive(self, connection: Connection) -> None:
        """Stands in for `charge` when an earlier claim has already paid."""

    @abstractmethod
    async def settle(self, claim: Claim, *, again: bool) -> Settlement:
        """Settles `claim`, which may be an earlier payment of the same payer. Never raises."""
