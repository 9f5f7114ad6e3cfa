"""Keeps the result of a streamed command for a while, for a caller whose stream has dropped."""

import asyncio
from collections.abc import Awaitable

from app.concurrency import Budget
from app.hashing import hashed
from app.units import MIB
from tollbox.contract.errors import MissingError

SECONDS = 60
_MEMORY = 32 * MIB
_OVERHEAD = 1024


class KeptResults:
    def __init__(self) -> None:
        self._results: dict[tuple[str, str], asyncio.Future[bytes]] = {}
        self._memory = Budget(_MEMORY)

    def keep(self, workspace_id: str, name: str, result: asyncio.Future[bytes]) -> None:
        def forget(size: int = 0) -> None:
            self._memory.give_back(size)
            if self._results.get(key) is result:
                del self._results[key]

        def on_end(_: object) -> None:
            has_failed = result.cancelled() or result.exception()
            size = _OVERHEAD + (0 if has_failed else len(result.result()))
            if self._memory.take(size):
                result.get_loop().call_later(SECONDS, forget, size)
            else:
                forget()

        self._results[key := (workspace_id, hashed(name))] = result
        result.add_done_callback(on_end)

    def find(self, workspace_id: str, name: str) -> Awaitable[bytes]:
        """Raises MissingError."""
        if (result := self._results.get((workspace_id, hashed(name)))) is None:
            message = (
                "The command's result is not kept. It may have run: look before you repeat it."
            )
            raise MissingError("result_not_kept", message)
        return asyncio.shield(result)
