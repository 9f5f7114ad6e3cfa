"""The client for asyncio. Each method is that of the blocking client, run on a thread."""

import asyncio
import functools
import hashlib
import inspect
import secrets
import threading
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tollbox.batch import calls_of
from tollbox.client import Client
from tollbox.contract.keys import Entry
from tollbox.contract.workspaces import WorkspaceStatus
from tollbox.errors import TollboxError
from tollbox.results import Result
from tollbox.streams import OnOutput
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


def _paid(method: _Method[P, T]) -> _Method[P, T]:
    """A call that is cancelled leaves its key, with which the same call collects its result."""

    @functools.wraps(method)
    async def call(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        if options.get("idempotency_key"):
            return await method(self, *args, **options)
        with self.abandoned.key_for(method, args, options) as key:
            options["idempotency_key"] = key
            return await method(self, *args, **options)

    return call


class _Abandoned:
    def __init__(self) -> None:
        self._keys: dict[bytes, list[str]] = {}

    @contextmanager
    def key_for(self, method: object, args: object, options: Mapping[str, Any]) -> Iterator[str]:
        given = sorted(each for each in options.items() if not callable(each[1]))
        name = hashlib.sha256(ascii((method, args, given)).encode()).digest()
        key = self._keys[name].pop() if self._keys.get(name) else secrets.token_hex(16)
        try:
            yield key
        except asyncio.CancelledError:
            self._keys.setdefault(name, []).append(key)
            raise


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
    move = _awaitable(Workspace.move)
    snapshot = _awaitable(Workspace.snapshot)
    snapshots = _awaitable(Workspace.snapshots)
    restore = _awaitable(Workspace.restore)
    delete_snapshot = _awaitable(Workspace.delete_snapshot)
    status = _awaitable(Workspace.status)
    allow_installs = _awaitable(Workspace.allow_installs)
    stop = _awaitable(Workspace.stop)
    remove = _awaitable(Workspace.remove)
    ask = _awaitable(Workspace.ask)


class AsyncClient:
    """Takes the arguments of `Client`. To repeat a call that was cancelled does not pay again."""

    def __init__(self, url: str | None = None, **options: Any) -> None:
        self.blocking = Client(url, **options)
        self.url, self.api_key = self.blocking.url, self.blocking.api_key
        self.abandoned = _Abandoned()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def spent(self) -> float:
        return self.blocking.spent

    close = _awaitable(Client.close)
    run = _paid(_awaitable(Client.run))
    languages = _awaitable(Client.languages)
    wallet = _awaitable(Client.wallet)
    fund_wallet = _awaitable(Client.fund_wallet)
    refund_channel = _awaitable(Client.refund_channel)
    buy_key = _paid(_awaitable(Client.buy_key))
    top_up = _paid(_awaitable(Client.top_up))
    key = _awaitable(Client.key)
    withdraw = _paid(_awaitable(Client.withdraw))
    buy_workspace = _paid(_wrapping(Client.buy_workspace, AsyncWorkspace))
    renew_url = _wrapping(Client.renew_url, AsyncWorkspace)
    workspaces = _awaitable(Client.workspaces)
    get = _awaitable(Client.get)
    ask = _awaitable(Client.ask)

    async def execute(
        self,
        request: dict[str, Any],
        idempotency_key: str | None = None,
        on_output: OnOutput | None = None,
    ) -> dict[str, Any]:
        with self.abandoned.key_for("execute", (request, idempotency_key), {}) as key:
            return await _in_thread(
                self.blocking.execute, request, idempotency_key or key, on_output
            )

    async def run_many(
        self, programs: Iterable[str | Mapping[str, Any]], **shared: Any
    ) -> list[Result | TollboxError]:
        """If it is cancelled, it starts no further run."""
        stop, calls = threading.Event(), calls_of(programs)
        try:
            with self.abandoned.key_for("run_many", calls, shared) as key:
                keyed = [{"idempotency_key": f"{key}-{at}"} | it for at, it in enumerate(calls)]
                return await _in_thread(self.blocking.run_many, keyed, stop, **shared)
        finally:
            stop.set()

    def workspace(self, url: str) -> AsyncWorkspace:
        return AsyncWorkspace(self.blocking.workspace(url))

    @_paid
    async def extend(
        self, workspace: AsyncWorkspace | str, *, idempotency_key: str | None = None
    ) -> WorkspaceStatus:
        named = workspace if isinstance(workspace, str) else workspace.blocking
        return await _in_thread(self.blocking.extend, named, idempotency_key=idempotency_key)

    async def statement(self) -> AsyncIterator[Entry]:
        entries = self.blocking.statement()
        while entry := await _in_thread(functools.partial(next, entries, None)):
            yield entry
