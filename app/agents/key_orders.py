"""Orders for a key and for credit."""

from typing import Any

import msgspec
from sqlalchemy import Connection

from app.agents.registry import Agents, add_agent, is_active, new_id
from app.payments.claim import Claim
from app.payments.credit import accounts
from app.payments.order import DatabaseOrder, Fulfilled, Unfulfillable


class Registration(DatabaseOrder):
    product = "agent"
    secret = True

    def __init__(
        self, agents: Agents, name: str, amount: int, *, private: bool, **options: object
    ) -> None:
        """`options` are further fields of the agent."""
        super().__init__(amount, name, amount, private, *sorted(options.items()))
        self._agents, self._name, self._private = agents, name, private
        self._options: dict[str, Any] = options

    async def work(self, claim: Claim) -> Fulfilled:
        agent_id = new_id()
        new = (agent_id, self._name, self._private, claim.amount, claim.id)
        return Fulfilled(
            msgspec.json.encode({"agentId": agent_id}),
            claim.amount,
            lambda db: add_agent(db, *new, **self._options),
        )

    async def reveal(self, body: bytes) -> bytes:
        agent = await self._agents.get(msgspec.json.decode(body)["agentId"])
        key = await self._agents.new_key(agent.id)
        return msgspec.json.encode(agent.describe(key))


class TopUp(DatabaseOrder):
    product = "topup"

    def __init__(self, agents: Agents, agent_id: str, amount: int) -> None:
        super().__init__(amount, agent_id, amount)
        self._agents, self._agent_id = agents, agent_id

    async def work(self, claim: Claim) -> Fulfilled:
        def add_credit(connection: Connection) -> Unfulfillable | None:
            if not is_active(connection, self._agent_id):
                return Unfulfillable("The operator has revoked this agent.")
            accounts.grant(connection, self._agent_id, claim.amount, claim.id)
            return None

        return Fulfilled(b"{}", claim.amount, add_credit)

    async def reveal(self, body: bytes) -> bytes:
        return msgspec.json.encode((await self._agents.get(self._agent_id)).describe())
