"""A look at the database that many watchers need fresh, and that they share."""

import asyncio
from collections.abc import Awaitable, Callable


class SharedCheck:
    def __init__(self, check: Callable[[], Awaitable[object]]) -> None:
        self._check, self._one_at_a_time = check, asyncio.Lock()
        self._begun = self._passed = 0

    async def __call__(self) -> None:
        """Returns once a check that began after this call has passed, or raises its error."""
        earlier = self._begun
        async with self._one_at_a_time:
            if self._passed <= earlier:
                self._begun += 1
                await self._check()
                self._passed = self._begun
