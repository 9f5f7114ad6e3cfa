"""The client for asyncio. Each method is that of the blocking client, run on a thread."""

import asyncio
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tollbox.client import Client
from tollbox.contract.keys import Entry
from tollbox.contract.workspaces import WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.results import Result
from tollbox.workspace import Job, Workspace

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
_Method = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]
# Not the loop's own few, which long runs would keep from the rest of the program.
_THREADS = ThreadPoolExecutor(512, "tollbox")


def _on_loop(callback: Callable[..., object], caller: asyncio.Task[Any] | None) -> object:
    """For a thread. It waits for `callback`, which may be a coroutine function."""
    loop, cancellations = asyncio.get_running_loop(), caller.cancelling() if caller else 0

    async def call(*arguments: object) -> None:
        if caller and (caller.done() or caller.cancelling() > cancellations):
            raise asyncio.CancelledError
        if inspect.isawaitable(result := callback(*arguments)):
            await result

    return lambda *arguments: asyncio.run_coroutine_threadsafe(call(*arguments), loop).result()


def _in_thread(work: Callable[..., T], *args: Any, **options: Any) -> Awaitable[T]:
    def adapted(value: object) -> object:
        return _on_loop(value, asyncio.current_task()) if callable(value) else value

    named = {name: adapted(value) for name, value in options.items()}
    call = functools.partial(work, *map(adapted, args), **named)
    return asyncio.get_running_loop().run_in_executor(_THREADS, call)


def _awaitable(method: Callable[Concatenate[Any, P], T]) -> _Method[P, T]:
    return _wrapping(method, lambda result: result)


def _wrapping(method: Callable[Concatenate[Any, P], T], wrap: Callable[[T], U]) -> _Method[P, U]:
    async def call(self: Any, /, *args: P.args, **options: P.kwargs) -> U:
        return wrap(await _in_thread(method, self.blocking, *args, **options))

    functools.update_wrapper(call, method)
    return call


class AsyncJob:
    def __init__(self, job: Job) -> None:
        self.blocking, self.id = job, job.id

    read = _awaitable(Job.read)
    write = _awaitable(Job.write)
    kill = _awaitable(Job.kill)


class AsyncWorkspace:
    def __init__(self, workspace: Workspace) -> None:
        self.blocking, self.url = workspace, workspace.url

    exec = _awaitable(Workspace.exec)
    start = _wrapping(Workspace.start, AsyncJob)
    reset = _awaitable(Workspace.reset)
    write = _awaitable(Workspace.write)
    read = _awaitable(Workspace.read)
    download = _awaitable(Workspace.download)
    size_of = _awaitable(Workspace.size_of)
    entries = _awaitable(Workspace.entries)
    make_folder = _awaitable(Workspace.make_folder)
    status = _awaitable(Workspace.status)
    stop = _awaitable(Workspace.stop)
    remove = _awaitable(Workspace.remove)
    ask = _awaitable(Workspace.ask)


class AsyncClient:
    """Takes the arguments of `Client`. A call that is cancelled may still be paid for."""

    def __init__(self, url: str | None = None, **options: Any) -> None:
        self.blocking = Client(url, **options)
        self.url, self.api_key = self.blocking.url, self.blocking.api_key

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def spent(self) -> float:
        return self.blocking.spent

    close = _awaitable(Client.close)
    run = _awaitable(Client.run)
    execute = _awaitable(Client.execute)
    languages = _awaitable(Client.languages)
    wallet = _awaitable(Client.wallet)
    fund_wallet = _awaitable(Client.fund_wallet)
    refund_channel = _awaitable(Client.refund_channel)
    buy_key = _awaitable(Client.buy_key)
    top_up = _awaitable(Client.top_up)
    key = _awaitable(Client.key)
    withdraw = _awaitable(Client.withdraw)
    buy_workspace = _wrapping(Client.buy_workspace, AsyncWorkspace)
    renew_url = _wrapping(Client.renew_url, AsyncWorkspace)
    workspaces = _awaitable(Client.workspaces)
    get = _awaitable(Client.get)
    ask = _awaitable(Client.ask)

    async def run_many(
        self, programs: Iterable[str | Mapping[str, Any]], **shared: Any
    ) -> list[Result | TollboxError]:
        """If it is cancelled, it starts no further run."""
        stop = threading.Event()
        try:
            return await _in_thread(self.blocking.run_many, list(programs), stop, **shared)
        finally:
            stop.set()

    def workspace(self, url: str) -> AsyncWorkspace:
        return AsyncWorkspace(self.blocking.workspace(url))

    async def extend(
        self, workspace: AsyncWorkspace | str, *, idempotency_key: str | None = None
    ) -> WorkspaceStatus:
        named = workspace if isinstance(workspace, str) else workspace.blocking
        return await _in_thread(self.blocking.extend, named, idempotency_key=idempotency_key)

    async def statement(self) -> AsyncIterator[Entry]:
        entries = self.blocking.statement()
        while entry := await _in_thread(functools.partial(next, entries, None)):
            yield entry
