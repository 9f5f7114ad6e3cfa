"""The service process.Process: commands and terminals."""

import asyncio
import signal
from collections.abc import AsyncGenerator
from contextlib import suppress

from litestar import post
from litestar.types import ASGIApp

from app.compat.e2b import wire
from app.compat.e2b.files import absolute
from app.compat.e2b.messages import Config, Selector, Start, Streamed, ToProcess
from app.compat.e2b.running import Running
from app.compat.e2b.wire import MOST_SENT, DeadlineError, Json
from app.sandbox.mux import CHUNK
from app.sandbox.program import Stream
from app.web import replies
from app.web.bodies import Incoming
from app.web.injection import Given
from app.workspaces import programs
from app.workspaces.process import Process
from app.workspaces.workspace import InterruptedRequestError
from tollbox.contract.errors import ApiError, InvalidError, MissingError, TooManyError

_SIGNALS = {
    "SIGNAL_SIGTERM": signal.SIGTERM,
    "SIGNAL_SIGKILL": signal.SIGKILL,
    "SIGNAL_SIGINT": signal.SIGINT,
}
_MOST_UNSENT, _MOST_VIEWERS = 4, 16
_KEEP_ALIVE_SECONDS, _DYING_SECONDS, _WAIT_SECONDS = 30, 5, 0.01
_PROFILE = "[ ! -f ~/.profile ] || . ~/.profile; "


def _command(config: Config) -> list[str]:
    """No login shell, since /etc/profile would take the runtime out of PATH."""
    match config.args:
        case ["-l", "-c", script, *rest]:
            return [config.cmd, "-c", _PROFILE + script, *rest]
        case ["-i", "-l"]:
            return [config.cmd, "-i"]
    return [config.cmd, *config.args]


class Command:
    """It outlives the stream that started it. What it prints for no viewer is dropped."""

    process: Process

    def __init__(self, running: Running, asked: Start, seconds: float) -> None:
        self._running, self.asked, config = running, asked, asked.process
        window = (asked.pty.size.rows, asked.pty.size.cols) if asked.pty else None
        env, cwd = running.env | config.envs, absolute(config.cwd or "")
        self.launch = programs.Launch(_command(config), env, cwd, seconds, asked.stdin, window)
        self._viewers: set[asyncio.Queue[Json | ApiError]] = set()
        self._last: Json | ApiError | None = None
        self.has_ended = asyncio.Event()

    async def events(self, *, is_first: bool) -> AsyncGenerator[Json]:
        if len(self._viewers) >= _MOST_VIEWERS:
            raise TooManyError("busy", f"A command has {_MOST_VIEWERS} streams at most.")
        unsent: asyncio.Queue[Json | ApiError] = asyncio.Queue()
        self._viewers.add(unsent)
        if self._last:
            unsent.put_nowait(self._last)
        try:
            if is_first:
                self._running.start(self._run())
            else:
                yield {"event": {"start": {"pid": self.process.pid}}}
            while True:
                event: Json | ApiError = {"keepalive": {}}
                with suppress(TimeoutError):
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        event = await unsent.get()
                if isinstance(event, ApiError):
                    raise event
                yield {"event": event}
                if "end" in event:
                    return
        finally:
            self._viewers.discard(unsent)

    async def write(self, data: bytes, *, is_last: bool = False) -> None:
        if not (self.asked.stdin or self.asked.pty):
            raise InvalidError("invalid_request", "The command was started without stdin.")
        while self.process.unsent > CHUNK and not self.has_ended.is_set():  # noqa: ASYNC110
            await asyncio.sleep(_WAIT_SECONDS)
        self.process.check_takes_input()
        self.process.write(data, is_last)

    async def _run(self) -> None:
        last: Json | ApiError = InterruptedRequestError("paused")
        try:
            async with programs.started(self._running.workspace, self.launch) as self.process:
                self._running.commands[pid := self.process.pid] = self
                self._tell({"start": {"pid": pid}})
                try:
                    ending = await self.process.follow(self._on_output, has_room=self._has_room)
                finally:
                    self._running.commands.pop(pid, None)
            status = f"exit status {ending.exit_code}"
            end = {"exitCode": ending.exit_code, "exited": True, "status": status}
            last = {"end": end | ({"error": status} if ending.exit_code else {})}
            last = last if ending.in_time else DeadlineError()
        except Exception as error:
            last = replies.as_api_error(error)
        finally:
            self._last = last
            self._tell(last)
            self.has_ended.set()

    def _tell(self, event: Json | ApiError) -> None:
        for unsent in self._viewers:
            unsent.put_nowait(event)

    def _on_output(self, stream: Stream, data: bytes) -> None:
        self._tell({"data": {"pty" if self.asked.pty else stream: data}})

    async def _has_room(self) -> None:
        while any(each.qsize() > _MOST_UNSENT for each in self._viewers):  # noqa: ASYNC110
            await asyncio.sleep(_WAIT_SECONDS)


def _find(running: Running, wanted: Selector) -> Command:
    commands: dict[int, Command] = running.commands
    for pid, command in commands.items():
        if pid == wanted.pid or (wanted.tag and wanted.tag == command.asked.tag):
            return command
    raise MissingError("not_found", "There is no such process.")


async def _asked(request: Incoming, running: Running) -> tuple[Command, ToProcess]:
    asked = await wire.read(request, ToProcess, MOST_SENT)
    return _find(running, asked.process), asked


@post("/Start")
async def start(request: Incoming, running: Given[Running]) -> ASGIApp:
    asked, seconds = await wire.only_frame(request, Start), wire.deadline(request)
    return wire.stream(Command(running, asked, seconds).events(is_first=True), seconds)


@post("/Connect")
async def connect(request: Incoming, running: Given[Running]) -> ASGIApp:
    asked = await wire.only_frame(request, ToProcess)
    return wire.stream(_find(running, asked.process).events(is_first=False), wire.deadline(request))


@post("/StreamInput")
async def stream_input(request: Incoming, running: Given[Running]) -> ASGIApp:
    wanted = Selector()
    async for message in wire.frames(request, Streamed):
        wanted = message.start.process if message.start else wanted
        command = _find(running, wanted)
        if message.data:
            await command.write(message.data.input.stdin + message.data.input.pty)

    async def done() -> AsyncGenerator[Json]:
        yield {}

    return wire.stream(done(), 0)


@post("/List", status_code=200)
async def list_all(running: Given[Running]) -> Json:
    listed = running.commands.items()
    return {
        "processes": [
            {"pid": pid, "config": it.asked.process, "tag": it.asked.tag} for pid, it in listed
        ]
    }


@post("/SendInput", status_code=200)
async def send_input(request: Incoming, running: Given[Running]) -> Json:
    command, asked = await _asked(request, running)
    await command.write(asked.input.stdin + asked.input.pty)
    return {}


@post("/CloseStdin", status_code=200)
async def close_stdin(request: Incoming, running: Given[Running]) -> Json:
    command, _ = await _asked(request, running)
    await command.write(b"", is_last=True)
    return {}


@post("/SendSignal", status_code=200)
async def send_signal(request: Incoming, running: Given[Running]) -> Json:
    command, asked = await _asked(request, running)
    found = [it for name, it in _SIGNALS.items() if asked.signal in (name, it)]
    if not found:
        raise InvalidError("invalid_request", f"signal must be one of {', '.join(_SIGNALS)}.")
    command.process.send_signal(found[0])
    if found[0] == signal.SIGKILL:
        with suppress(TimeoutError):
            await asyncio.wait_for(command.has_ended.wait(), _DYING_SECONDS)
    return {}


@post("/Update", status_code=200)
async def update(request: Incoming, running: Given[Running]) -> Json:
    command, asked = await _asked(request, running)
    if asked.pty:
        await programs.resize(
            running.workspace, command.launch, asked.pty.size.rows, asked.pty.size.cols
        )
    return {}


ROUTES = [start, connect, stream_input, list_all, send_input, close_stdin, send_signal, update]
