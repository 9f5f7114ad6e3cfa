"""Keys and credit, as things that the gate sells."""

import msgspec

from app.agents.registry import Agents, enrol, new_id
from app.payments import credit
from app.payments.claim import Claim
from app.payments.order import Goods, Paperwork


class Registration(Paperwork):
    product = "agent"
    secret = True

    def __init__(self, agents: Agents, name: str, amount: int, *, private: bool) -> None:
        super().__init__(amount, name, amount, private)
        self._agents, self._name, self._private = agents, name, private

    async def work(self, claim: Claim) -> Goods:
        agent_id = new_id()
        return Goods(
            msgspec.json.encode({"agentId": agent_id}),
            lambda db: enrol(db, agent_id, self._name, self._private, claim.amount, claim.id),
            lasting=True,
        )

    async def reveal(self, body: bytes) -> bytes:
        agent = await self._agents.get(msgspec.json.decode(body)["agentId"])
        key = await self._agents.new_key(agent.id)
        return msgspec.json.encode(agent.describe() | {"apiKey": key})


class TopUp(Paperwork):
    product = "topup"

    def __init__(self, agents: Agents, agent_id: str, amount: int) -> None:
        super().__init__(amount, agent_id, amount)
        self._agents, self._agent_id = agents, agent_id

    async def work(self, claim: Claim) -> Goods:
        return Goods(b"{}", lambda db: credit.grant(db, self._agent_id, claim.amount, claim.id))

    async def reveal(self, body: bytes) -> bytes:
        return msgspec.json.encode((await self._agents.get(self._agent_id)).describe())
