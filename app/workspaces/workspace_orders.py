"""Orders for a workspace and for more running time."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from app.payments.claim import Claim
from app.payments.order import Fulfilled, Order, Unfulfillable, Work
from app.sandbox.tiers import Tier
from app.workspaces import workspace_registry
from app.workspaces.host import Workspaces
from app.workspaces.snapshot_files import COPY_SECONDS
from app.workspaces.snapshot_rows import Saved, no_such_snapshot
from tollbox.contract.errors import ConflictError, GoneError, MissingError, TooLargeError
from tollbox.contract.workspaces import WorkspaceRequest

_REMOVED = Unfulfillable("The workspace was removed before its time could be added.")


class NewWorkspace(Order):
    product = "workspace"
    secret = True

    def __init__(
        self,
        workspaces: Workspaces,
        tier: Tier,
        price: int,
        seconds: float,
        asked: WorkspaceRequest,
        snapshot: Saved | None,
    ) -> None:
        """A fork is known by its request alone, since its snapshot may be gone before a retry."""
        size = (asked.tier, asked.disk_mib) if asked.snapshot else (tier.name, tier.bought_mib)
        options = (size[1], asked.installs and "installs", asked.snapshot)
        super().__init__(price, size[0], *filter(None, options))
        self._installs, self._snapshot = asked.installs, snapshot
        self._lacks_snapshot = bool(asked.snapshot) and snapshot is None
        self._workspaces, self._tier, self._running_time = workspaces, tier, seconds
        self.seconds = COPY_SECONDS if snapshot else 0

    def check_for_sale(self) -> None:
        if self._lacks_snapshot:
            raise no_such_snapshot()

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        name = workspace_registry.new_id()
        async with self._workspaces.room_for(self._tier, name, payer):
            yield functools.partial(self._work, name)

    async def _work(self, name: str, claim: Claim) -> Fulfilled | Unfulfillable:
        node, tier, seconds = self._workspaces.node, self._tier, self._running_time
        if self._lacks_snapshot:
            return Unfulfillable(no_such_snapshot().message)
        try:
            if self._snapshot:
                await self._workspaces.fill_fork(self._snapshot, tier, name)
        except (GoneError, TooLargeError, ConflictError) as error:
            return Unfulfillable(error.message)

        def add(connection: Connection) -> None:
            options: Any = {"installs": self._installs, "disk_mib": tier.bought_mib}
            workspace_registry.add(connection, name, node, tier.name, seconds, claim, **options)

        return Fulfilled(msgspec.json.encode({"workspaceId": name}), claim.amount, add)

    async def reveal(self, body: bytes) -> bytes:
        record = await self._workspaces.registry.get(msgspec.json.decode(body)["workspaceId"])
        return msgspec.json.encode(await self._workspaces.new_url(record, by_purchase=True))


class MoreTime(Order):
    product = "workspace_time"

    def __init__(
        self, workspaces: Workspaces, workspace_id: str, price: int, seconds: float
    ) -> None:
        super().__init__(price, workspace_id)
        self._workspaces, self._known = workspaces, workspaces.registry
        self._id, self._running_time = workspace_id, seconds

    @asynccontextmanager
    async def reserve(self, payer: str) -> AsyncIterator[Work]:
        async with self._workspaces.extending(self._id):
            yield self.work

    async def work(self, claim: Claim) -> Fulfilled | Unfulfillable:
        def add_time(connection: Connection) -> Unfulfillable | None:
            left = self._known.add_time(connection, self._id, self._running_time)
            return _REMOVED if left is None else None

        try:
            before = (await self._known.get(self._id)).describe()
        except MissingError:
            return _REMOVED
        # The stored body is the answer for a retry that comes after the workspace's removal.
        return Fulfilled(
            msgspec.json.encode(replace(before, seconds_left=0)), claim.amount, add_time
        )

    async def reveal(self, body: bytes) -> bytes:
        try:
            return msgspec.json.encode((await self._known.get(self._id)).describe())
        except MissingError:
            if body == b"{}":  # As an earlier release stored it.
                raise
            return body


class MoreTimeForRemoved(MoreTime):
    """Not for sale. It lets a retry learn what became of a payment made before the removal."""

    def check_for_sale(self) -> None:
        raise workspace_registry.no_such_workspace()
