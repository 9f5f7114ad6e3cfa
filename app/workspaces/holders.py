"""Ends what was opened under a workspace's URL, once that URL has been taken back."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from app.concurrency import BackgroundTasks
from app.workspaces.workspace import Workspace
from app.workspaces.workspace_registry import Registry

CHECK_SECONDS = 0.5


class Holders:
    """Asks the database, since another replica or an operator's command may take a URL back."""

    def __init__(self, registry: Registry) -> None:
        self._registry, self._checking, self._stops = registry, asyncio.Lock(), BackgroundTasks()
        self._requests: dict[tuple[Workspace, str | None], set[asyncio.Timeout]] = {}

    @asynccontextmanager
    async def request(self, workspace: Workspace, token_hash: str | None) -> AsyncIterator[None]:
        """Interrupts its block with TimeoutError once the workspace has another URL, or none."""
        async with asyncio.timeout(None) as request:
            requests = self._requests.setdefault((workspace, token_hash), set())
            requests.add(request)
            try:
                yield
            finally:
                requests.discard(request)

    async def end_outdated(self) -> None:
        async with self._checking:
            # Listed first: a request that comes meanwhile may have a URL that the query misses.
            known = list(self._requests)
            current = await self._registry.token_hashes([each.id for each, _ in known])
            for key in known:
                workspace, token_hash = key
                if current.get(workspace.id, token_hash) != token_hash:
                    for request in self._requests.pop(key):
                        request.reschedule(0)
                    # A command or a job outlives the request that started it.
                    self._stops.start(workspace.stop("url_replaced"))
                elif not (self._requests[key] or workspace.is_in_use):
                    del self._requests[key]
