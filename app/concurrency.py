"""Background work, and the locks, rate limits and memory budgets that requests share."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import structlog

log = structlog.get_logger()
T = TypeVar("T")


@asynccontextmanager
async def every(
    seconds: float, job: Callable[[], Awaitable[object]], first: float | None = None
) -> AsyncIterator[None]:
    """Repeats `job`, starting after `first` or one pause, for as long as the context lasts."""

    async def repeat() -> None:
        pause = seconds if first is None else first
        while True:
            await asyncio.sleep(pause)
            pause = seconds
            try:
                await job()
            except Exception:
                log.exception("job_failed", job=getattr(job, "func", job).__qualname__)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def in_thread_if(is_large: bool, work: Callable[[], T]) -> T:
    """Keeps large work off the event loop, and spares small work the hop to a thread."""
    return await asyncio.to_thread(work) if is_large else work()


def in_executor(executor: Executor, work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `loop.run_in_executor`, but its thread gives the outcome straight to the event loop,
    which is quicker. Work that is cancelled before its turn does not start."""
    loop = asyncio.get_running_loop()
    # `finish` empties it, since an error's traceback would otherwise hold the future in a cycle.
    waiting: list[asyncio.Future[T]] = [loop.create_future()]

    def finish(set_outcome: Callable[[asyncio.Future[T], Any], None], outcome: object) -> None:
        if not (future := waiting.pop()).cancelled():
            set_outcome(future, outcome)

    def run() -> None:
        if waiting[0].cancelled():
            return
        try:
            result = work()
        except BaseException as error:
            loop.call_soon_threadsafe(finish, asyncio.Future.set_exception, error)
        else:
            loop.call_soon_threadsafe(finish, asyncio.Future.set_result, result)

    executor.submit(run)
    return waiting[0]


class BackgroundTasks:
    """Tasks that outlive whoever started them, and that a shutdown waits for."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def finish(self) -> None:
        while self._running:
            await asyncio.wait(self._running)


class KeyedLock:
    """A lock for each key, which lasts while anyone holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


class RateLimiter:
    """A token bucket for each key; the keys least recently seen are forgotten first."""

    def __init__(self, burst: float, per_second: float) -> None:
        self._burst, self._rate = burst, per_second
        self._full_at: dict[str, float] = {}

    def is_spent(self, key: str) -> bool:
        return (self._full_at.get(key, 0) - time.monotonic()) * self._rate > self._burst - 1

    def spend(self, key: str, tokens: float = 1) -> None:
        if not self.is_spent(key):
            start = max(self._full_at.pop(key, 0), time.monotonic())
            self._full_at[key] = start + tokens / self._rate
        if len(self._full_at) > 50_000:
            del self._full_at[next(iter(self._full_at))]

    def take(self, key: str) -> bool:
        allowed = not self.is_spent(key)
        self.spend(key)
        return allowed


class Budget:
    """Bytes of memory that requests share."""

    def __init__(self, size: int) -> None:
        self._free = size

    def take(self, size: int) -> bool:
        """False if the budget is used up. It may be overdrawn once, so that any size fits."""
        if granted := self._free > 0:
            self._free -= size
        return granted

    def give_back(self, size: int) -> None:
        self._free += size
