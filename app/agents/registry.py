"""Agents and their keys. A key is shown once; only its hash is kept."""

import secrets
import time

from msgspec import Struct
from sqlalchemy import Connection, bindparam, insert, select, update

from app.hashing import hashed
from app.payments.claim import Claim
from app.payments.credit.accounts import grant, open_account
from app.payments.credit.credit_payment import CreditPayment
from app.payments.credit.withdrawals import withdraw_all
from app.store.db import Database
from app.store.marks import write_mark
from app.store.prepared import Prepared
from app.store.tables import accounts, agents, claims, grants, marks, snapshots, workspaces
from app.store.workspace_urls import renew_snapshot_ids, take_back
from tollbox.contract.errors import MissingError, UnauthorizedError
from tollbox.contract.keys import Key
from tollbox.contract.money import UNITS_PER_DOLLAR

_a = agents.c
_ROTATION, _REPEAT_SECONDS = "rotation of ", 600
_ALL = select(
    _a.id,
    _a.name,
    _a.private,
    accounts.c.balance,
    _a.created_at,
    _a.revoked_at,
    _a.is_free,
    _a.metered,
    _a.daily_limit,
).join(accounts, accounts.c.id == _a.id)
_BY_KEY = Prepared(_ALL.where(_a.key_hash == bindparam("key_hash")))


class Agent(Struct, frozen=True):
    id: str
    name: str
    private: bool
    """Whether its runs are private unless a request says otherwise."""
    balance: int
    created_at: float
    revoked_at: float | None
    is_free: bool = False
    """Whether it is never charged."""
    metered: bool = False
    """Whether its runs cost what they use unless a request says otherwise."""
    daily_limit: int | None = None

    def describe(self, api_key: str | None = None) -> Key:
        balance = self.balance / UNITS_PER_DOLLAR
        limit = self.daily_limit and self.daily_limit / UNITS_PER_DOLLAR
        options = (bool(self.is_free), bool(self.metered), limit)
        return Key(self.id, self.name, self.private, balance, *options, api_key)


def new_id() -> str:
    return f"agent_{secrets.token_hex(16)}"


def add_agent(
    connection: Connection,
    agent_id: str,
    name: str,
    private: bool,
    amount: int,
    claim: str | None,
    **options: object,
) -> None:
    """`options` are further fields of Agent."""
    row = {"id": agent_id, "name": name, "private": private, "created_at": time.time()}
    connection.execute(insert(agents).values(row | options))
    open_account(connection, agent_id)
    grant(connection, agent_id, amount, claim)


def is_active(connection: Connection, agent_id: str) -> bool:
    return bool(connection.scalar(select(_a.id).where(_a.id == agent_id, _a.revoked_at.is_(None))))


def _end_key(
    connection: Connection, agent_id: str, rotation: str | None = None, **values: object
) -> bool:
    """False if it is revoked. Whoever had the key could get its workspaces' URLs, so those end."""
    take_back(connection, workspaces.c.owner == agent_id, None)
    renew_snapshot_ids(connection, snapshots.c.owner == agent_id)
    active = update(agents).where(_a.id == agent_id, _a.revoked_at.is_(None))
    is_ended = bool(connection.execute(active.values(values)).rowcount)
    write_mark(connection, _ROTATION + agent_id, rotation)
    return is_ended


class Agents:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def authenticate(self, key: str) -> Agent:
        found = await self.database.read(lambda db: _BY_KEY.run(db, key_hash=hashed(key)))
        if not found:
            raise UnauthorizedError("invalid_key", "This API key is unknown, rotated or revoked.")
        agent_id, name, private, *rest = found[0]
        return Agent(agent_id, name, bool(private), *rest)

    def credit_of(self, agent: Agent) -> CreditPayment:
        return CreditPayment(
            self.database,
            agent.id,
            agent.balance,
            is_free=agent.is_free,
            metered=bool(agent.metered),
            daily_limit=agent.daily_limit,
        )

    async def credit_of_key(self, key: str) -> CreditPayment:
        return self.credit_of(await self.authenticate(key))

    async def get(self, agent_id: str) -> Agent:
        found = await self.database.rows(_ALL.where(_a.id == agent_id))
        if not found:
            raise MissingError("not_found", "There is no such agent.")
        return Agent(*found[0])

    async def all(self) -> list[Agent]:
        return [Agent(*row) for row in await self.database.rows(_ALL.order_by(_a.created_at))]

    async def issue(self, name: str, amount: int, *, private: bool, **options: object) -> str:
        """An agent with credit that nobody paid for. Returns its id."""
        agent_id = new_id()
        await self.database.write(
            lambda db: add_agent(db, agent_id, name, private, amount, None, **options)
        )
        return agent_id

    async def give_credit(self, agent_id: str, amount: int) -> None:
        await self.get(agent_id)
        await self.database.write(lambda db: grant(db, agent_id, amount, None))

    async def new_key(self, agent_id: str, rotation: str | None = None) -> str:
        """The previous key stops working."""
        key = f"tb_{secrets.token_urlsafe(32)}"
        values = {"key_hash": hashed(key)}
        if not await self.database.write(lambda db: _end_key(db, agent_id, rotation, **values)):
            raise UnauthorizedError("invalid_key", "The operator has revoked this agent.")
        return key

    async def rotate(self, key: str, idempotency_key: str | None) -> tuple[Agent, str]:
        """Its answer may be lost, so for a while the old key and `idempotency_key` repeat it."""
        proof = idempotency_key and hashed(f"{key} {idempotency_key}")
        earlier = select(marks).where(marks.c.value.startswith(f"{proof} "))
        for name, rotation in await self.database.rows(earlier) if proof else ():
            if float(rotation.split()[1]) > time.time():
                agent = await self.get(name.removeprefix(_ROTATION))
                return agent, await self.new_key(agent.id, rotation)
        agent, until = await self.authenticate(key), time.time() + _REPEAT_SECONDS
        return agent, await self.new_key(agent.id, proof and f"{proof} {until}")

    async def change(self, agent_id: str, **options: object) -> None:
        await self.database.change(update(agents).where(_a.id == agent_id), **options)

    async def workspace_ids(self, agent_id: str) -> list[str]:
        owned = select(workspaces.c.id).where(workspaces.c.owner == agent_id)
        return [name for (name,) in await self.database.rows(owned)]

    async def revoke(self, agent_id: str) -> list[Claim]:
        """Returns the refunds that are now due, for the credit that was paid for."""

        def write(connection: Connection) -> list[Claim]:
            # A purchase whose answer was lost must not be refunded a second time.
            bought = claims.c.id.in_(select(grants.c.claim).where(grants.c.account == agent_id))
            owed = update(claims).where(bought, claims.c.state == "paid")
            connection.execute(owed.filter_by(delivered_at=None).values(delivered_at=time.time()))
            _end_key(connection, agent_id, key_hash=None, revoked_at=time.time())
            return withdraw_all(connection, agent_id)

        await self.get(agent_id)
        return await self.database.write(write)
