"""Each function is given one of today's classes, and returns a member that it had in the release.

They run while that class's module is being imported, so this file imports nothing of `app`.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def peek(_database: type) -> Any:
    async def peek(self: Any, query: Callable[..., Any]) -> Any:
        return await self.read(query)

    return peek


def change_row(_database: type) -> Any:
    async def change_row(self: Any, statement: Any, **values: object) -> Any:
        return await self.change(statement, **values)

    return change_row


def nothing_borrowed(attempt: Any) -> int:
    """A count of bytes that a caller may set. The replay budget no longer reads it."""
    return 0


def settable_has_left(attempt: Any) -> property:
    def put(self: Any, has_left: bool) -> None:
        self.is_connected = lambda: not has_left

    return property(attempt.has_left.fget, put)


def monitor_init(monitor: Any) -> Any:
    """Monitor has kept its path and its name, so it takes either set of arguments."""
    current = monitor.__init__

    def released(self: Any, engine: Any, gate: Any, rail: Any, prices: Any) -> None:
        settings = SimpleNamespace(prices=prices)
        core = SimpleNamespace(engine=engine, database=rail.ledger.database, settings=settings)
        current(self, core, gate.purchases, rail.scheme, [])

    def either(self: Any, *args: Any, **kwargs: Any) -> None:
        has_rail = "rail" in kwargs or (len(args) > 2 and hasattr(args[2], "recognise"))
        (released if has_rail else current)(self, *args, **kwargs)

    either.__signature__ = inspect.signature(released)  # type: ignore[attr-defined]
    return either
