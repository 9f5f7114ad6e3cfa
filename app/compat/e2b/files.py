"""The service filesystem.Filesystem: folders, details and watchers."""

import asyncio
import posixpath
import secrets
import stat
from collections.abc import AsyncGenerator
from contextlib import suppress

from litestar import post
from litestar.types import ASGIApp

from app.compat.e2b import wire
from app.compat.e2b.messages import AboutFile
from app.compat.e2b.running import Running
from app.compat.e2b.wire import HOME, USER, Json
from app.sandbox.backends.box import DISK_FOLDERS
from app.sandbox.mux import ClosedError
from app.sandbox.program import MAX_PATH_BYTES
from app.units import iso
from app.web.bodies import Incoming
from app.web.injection import Given
from app.workspaces import file_details, filesystem
from app.workspaces.file_details import Change, Details, Watcher
from app.workspaces.workspace import InterruptedRequestError
from tollbox.contract.errors import (
    ApiError,
    ConflictError,
    InvalidError,
    MissingError,
    TooManyError,
)

METADATA = "user.e2b."
_KEEP_ALIVE_SECONDS, _MOST_WATCHERS, _DEEPEST = 30, 16, 100


def absolute(path: str) -> str:
    if "\0" in path or len(path.encode(errors="replace")) > MAX_PATH_BYTES:
        raise InvalidError(
            "invalid_request", f"A path has no NUL, and {MAX_PATH_BYTES} bytes at most."
        )
    below = path[1:].lstrip("/") if f"{path}/".startswith("~/") else path
    return posixpath.normpath(posixpath.join(HOME, below))


def _entry(found: Details) -> Json:
    kind, owner = (
        "DIRECTORY" if stat.S_ISDIR(found.mode) else "FILE",
        USER if found.is_own else "root",
    )
    ours = (each for each in found.attributes.items() if each[0].startswith(METADATA))
    return {
        "name": posixpath.basename(found.path),
        "path": found.path,
        "type": f"FILE_TYPE_{kind}",
        "size": str(found.size),
        "mode": found.mode & 0o777,
        "permissions": stat.filemode(found.mode),
        "owner": owner,
        "group": owner,
        "modifiedTime": iso(found.modified),
        "metadata": {name.removeprefix(METADATA): value for name, value in ours},
    } | ({"symlinkTarget": found.target} if found.target else {})


async def _described(running: Running, path: str) -> Json:
    return {"entry": _entry((await file_details.describe(running.workspace, path))[0])}


async def _folder(running: Running, path: str) -> str:
    if not stat.S_ISDIR((await file_details.describe(running.workspace, path))[0].mode):
        raise InvalidError("invalid_request", f"{path} is not a folder.")
    return path


@post("/Stat", status_code=200)
async def describe(request: Incoming, running: Given[Running]) -> Json:
    return await _described(running, absolute((await wire.read(request, AboutFile)).path))


@post("/ListDir", status_code=200)
async def list_folder(request: Incoming, running: Given[Running]) -> Json:
    asked = await wire.read(request, AboutFile)
    path, depth = await _folder(running, absolute(asked.path)), min(asked.depth or 1, _DEEPEST)
    return {
        "entries": list(map(_entry, await file_details.describe(running.workspace, path, depth)))
    }


@post("/MakeDir", status_code=200)
async def make_folder(request: Incoming, running: Given[Running]) -> Json:
    path = absolute((await wire.read(request, AboutFile)).path)
    with suppress(MissingError):
        raise ConflictError("already_exists", f"{await _folder(running, path)} is there already.")
    await filesystem.make_folder(running.workspace, path, anywhere=True)
    return await _described(running, path)


@post("/Move", status_code=200)
async def move(request: Incoming, running: Given[Running]) -> Json:
    asked = await wire.read(request, AboutFile)
    target = absolute(asked.destination)
    await filesystem.move(running.workspace, absolute(asked.source), target, anywhere=True)
    return await _described(running, target)


@post("/Remove", status_code=200)
async def remove(request: Incoming, running: Given[Running]) -> Json:
    if (path := absolute((await wire.read(request, AboutFile)).path)) in (
        "/",
        "/tmp",
        *DISK_FOLDERS,
    ):
        raise InvalidError("invalid_request", f"Name something below {path}.")
    with suppress(MissingError):
        await filesystem.remove(running.workspace, path, recursive=True, anywhere=True)
    return {}


def _event(change: Change, watcher: Watcher, asked: AboutFile) -> Json:
    name = change.path.removeprefix(watcher.path).lstrip("/")
    event = {"name": name, "type": f"EVENT_TYPE_{change.kind}".upper()}
    return event | (
        {"entry": _entry(change.details)} if asked.include_entry and change.details else {}
    )


@post("/WatchDir")
async def watch(request: Incoming, running: Given[Running]) -> ASGIApp:
    asked = await wire.only_frame(request, AboutFile)
    path = await _folder(running, absolute(asked.path))

    async def events() -> AsyncGenerator[Json]:
        async with file_details.watch(running.workspace, path, asked.recursive) as watcher:
            yield {"start": {}}
            while True:
                changes = await watcher.changes(_KEEP_ALIVE_SECONDS)
                for message in [{"filesystem": _event(it, watcher, asked)} for it in changes]:
                    yield message
                if not changes:
                    yield {"keepalive": {}}

    return wire.stream(events(), wire.deadline(request))


class _Kept:
    """A watcher that is asked, and has no stream."""

    watcher: Watcher

    def __init__(self, running: Running, asked: AboutFile, path: str) -> None:
        self.asked, self.turn = asked, asyncio.Lock()
        self.ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.task = running.start(self._keep(running, path))

    async def _keep(self, running: Running, path: str) -> None:
        try:
            async with file_details.watch(
                running.workspace, path, self.asked.recursive
            ) as self.watcher:
                self.ready.set_result(None)
                await running.ended.wait()
        except ApiError as error:
            self.ready.set_exception(error)
        finally:
            self.ready.cancel()


async def _kept(request: Incoming, running: Running) -> tuple[str, _Kept]:
    if (name := (await wire.read(request, AboutFile)).watcher_id) not in running.watchers:
        raise MissingError("not_found", "There is no such watcher.")
    return name, running.watchers[name]


@post("/CreateWatcher", status_code=200)
async def create_watcher(request: Incoming, running: Given[Running]) -> Json:
    asked = await wire.read(request, AboutFile)
    if len(running.watchers) >= _MOST_WATCHERS:
        raise TooManyError("busy", f"A sandbox has {_MOST_WATCHERS} watchers at most: stop one.")
    await (kept := _Kept(running, asked, await _folder(running, absolute(asked.path)))).ready
    running.watchers[name := secrets.token_hex(8)] = kept
    return {"watcherId": name}


@post("/GetWatcherEvents", status_code=200)
async def read_watcher(request: Incoming, running: Given[Running]) -> Json:
    _, kept = await _kept(request, running)
    async with kept.turn:
        try:
            changes = await kept.watcher.changes(0)
        except ClosedError:
            raise InterruptedRequestError from None
    return {"events": [_event(each, kept.watcher, kept.asked) for each in changes]}


@post("/RemoveWatcher", status_code=200)
async def remove_watcher(request: Incoming, running: Given[Running]) -> Json:
    name, _ = await _kept(request, running)
    running.watchers.pop(name).task.cancel()
    return {}


ROUTES = [
    describe,
    list_folder,
    make_folder,
    move,
    remove,
    watch,
    create_watcher,
    read_watcher,
    remove_watcher,
]
