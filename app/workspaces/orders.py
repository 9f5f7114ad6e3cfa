"""Workspaces and running time, as things that the gate sells."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from app.payments.claim import Claim
from app.payments.order import Goods, Order, Paperwork, Work
from app.sandbox.tiers import Tier
from app.workspaces import registry
from app.workspaces.estate import Estate


class NewWorkspace(Order):
    product = "workspace"
    secret = True

    def __init__(self, estate: Estate, tier: Tier, price: int, seconds: float, url: str) -> None:
        super().__init__(price, tier.name)
        self._estate, self._tier, self._running_time, self._url = estate, tier, seconds, url

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        async with self._estate.room_for(self._tier):
            yield self._work

    async def _work(self, claim: Claim) -> Goods:
        name, node = f"ws_{secrets.token_hex(16)}", self._estate.node
        return Goods(
            msgspec.json.encode({"workspaceId": name}),
            lambda db: registry.add(db, name, node, self._tier.name, self._running_time),
        )

    async def reveal(self, body: bytes) -> bytes:
        known = self._estate.registry
        record = await known.get(msgspec.json.decode(body)["workspaceId"])
        url = f"{self._url}/w/{await known.new_token(record.id)}"
        return msgspec.json.encode({"url": url} | known.describe(record))


class MoreTime(Paperwork):
    product = "workspace_time"

    def __init__(
        self, known: registry.Registry, workspace_id: str, price: int, seconds: float
    ) -> None:
        super().__init__(price, workspace_id)
        self._known, self._id, self._running_time = known, workspace_id, seconds

    async def work(self, claim: Claim) -> Goods:
        return Goods(b"{}", lambda db: registry.add_time(db, self._id, self._running_time))

    async def reveal(self, body: bytes) -> bytes:
        return msgspec.json.encode(self._known.describe(await self._known.get(self._id)))
