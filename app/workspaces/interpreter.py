"""The interpreters behind a workspace's named sessions, and what became of their state."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from msgspec import Struct

from app.sandbox.ending import KILLED, Ending, ExitCode, ran_out_of_memory
from app.sandbox.mux import ClosedError
from app.sandbox.output import Output
from app.sandbox.program import Program, Stream
from app.units import MIB
from app.workspaces import guest_replies
from app.workspaces.process import Process
from app.workspaces.workspace_registry import Registry
from tollbox.contract.commands import Raised, SessionState
from tollbox.contract.errors import ApiError, MissingError, TooManyError

MAX_SESSIONS = 16
TURN_SECONDS = 60
"""How long a cell or a command waits for those before it."""
GRACE_SECONDS = 5
"""An interpreter that has not obeyed an interrupt by then is killed."""
REPEAT_SECONDS = 2
"""Until then the interrupt is repeated: one that comes before the cell has begun has no effect."""
_START_SECONDS = 120


class Report(Struct):
    exit_code: ExitCode = 0
    exception: Raised | None = None
    shown: dict[str, Any] | None = None
    """What the cell displays, by media type. With this, it has not ended yet."""
    is_result: bool = False


class Interpreter:
    """One session. Whoever has its `turn` may `start` it and `run` a cell."""

    def __init__(self, language: str, lost: str | None = None) -> None:
        self.language, self.cells, self._turn = language, 0, asyncio.Lock()
        self.lost = lost
        """Why its variables are gone, until a cell has been told."""
        self._process: Process | None = None
        self._life: asyncio.Task[Ending | ApiError] | None = None
        self._output = Output(None)
        self._unread = bytearray()
        self._report: asyncio.Future[Report] | None = None
        self._killing: asyncio.TimerHandle | None = None
        self._repeating: asyncio.TimerHandle | None = None
        self._was_reset = False
        self.on_shown: Callable[[Report], object] | None = None

    @property
    def is_alive(self) -> bool:
        return self._life is not None and not self._life.done()

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await self._turn.acquire()
        except TimeoutError:
            message = "This session still runs another cell. Wait, kill its job, or reset it."
            raise TooManyError("busy", message) from None
        try:
            yield
        finally:
            self._turn.release()

    async def start(
        self, program: Program, starting: AbstractAsyncContextManager[Process]
    ) -> Ending | None:
        """Returns once it is ready, or with how it ended before that."""
        self._output, self._unread, self.cells = Output(None), bytearray(), 0
        self._life = asyncio.create_task(self._live(program, starting))
        ready = await self._next_report(_START_SECONDS)
        return ready if isinstance(ready, Ending) else None

    def attach(self, output: Output) -> None:
        """What it prints goes to `output`, first the end of what it printed since the last cell."""
        between = self._output.take()
        stdout, stderr = between.stdout.encode(), between.stderr.encode()
        if (dropped := self._output.size - len(stdout) - len(stderr)) > 0:
            output.explain(f"{dropped} bytes that were printed between cells are left out.")
        output.add("stdout", stdout)
        output.add("stderr", stderr)
        self._output = output

    async def run(self, cell: bytes, seconds: float) -> tuple[Report | Ending, bool]:
        """The cell's report, or the interpreter's end, and whether the cell kept to its time."""
        assert self._process is not None
        self.cells += 1
        self._process.spare_its_processes()
        self._process.write(cell + b"\n")
        in_time = True

        def time_out() -> None:
            nonlocal in_time
            in_time = False
            self.interrupt()

        timer = asyncio.get_running_loop().call_later(seconds, time_out) if seconds else None
        try:
            return await self._next_report(None), in_time
        finally:
            for each in filter(None, (timer, self._repeating, self._killing)):
                each.cancel()
            self._output, self._killing = Output(None), None

    def interrupt(self) -> None:
        if self._process and self._report and not (self._report.done() or self._killing):
            self._send_interrupt()
            self._killing = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._kill)

    async def end(self) -> None:
        self._was_reset = True
        self._kill()
        if self._life:
            await asyncio.wait([self._life], timeout=GRACE_SECONDS)

    def _send_interrupt(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.write(b"\n")
            loop = asyncio.get_running_loop()
            self._repeating = loop.call_later(REPEAT_SECONDS, self._send_interrupt)

    def _kill(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGKILL)

    async def _next_report(self, seconds: float | None) -> Report | Ending:
        assert self._life is not None
        self._report = asyncio.get_running_loop().create_future()
        waits: list[asyncio.Future[Any]] = [self._report, self._life]
        if not (await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0]:
            self._kill()
        if self._report.done():
            return self._report.result()
        if isinstance(ended := await self._life, ApiError):
            raise ended
        return ended

    async def _live(
        self, program: Program, starting: AbstractAsyncContextManager[Process]
    ) -> Ending | ApiError:
        ended: Ending | ApiError
        try:
            async with starting as self._process:
                ended = await self._process.follow(self._on_output, self._on_report)
        except ApiError as error:
            ended, why = error, str(error)
        else:
            why = f"Its interpreter ended with exit code {ended.exit_code}."
            if self._was_reset:
                why = "It was reset."
            elif self._killing and ended.exit_code == KILLED:
                why = f"Its interpreter was killed: it ignored an interrupt for {GRACE_SECONDS} s."
            elif ran_out_of_memory(program, ended):
                why = "Its interpreter ran out of memory."
        self._process = None
        self.lost = why if self.cells else self.lost
        return ended

    def _on_output(self, stream: Stream, data: bytes) -> None:
        self._output.add(stream, data)
        if self._output.overflowed:
            self.interrupt()

    def _on_report(self, data: bytes) -> None:
        self._unread += data
        lines = []
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
        if len(self._unread) > ((self.on_shown and self._output.limit) or 0) + MIB:
            self._unread.clear()
            self._kill()
        for line in lines:
            with suppress(ClosedError):  # A cell can write to this pipe too.
                if (report := guest_replies.decode(line, Report)).shown is not None:
                    if self.on_shown:
                        self.on_shown(report)
                elif self._report and not self._report.done():
                    self._report.set_result(report)


class Interpreters:
    """Their names are stored, so that the loss of their state is told after any kind of stop."""

    def __init__(self, registry: Registry, workspace_id: str) -> None:
        self._registry, self._id = registry, workspace_id
        self._known: dict[str, Interpreter] | None = None
        self._storing = asyncio.Lock()

    async def all(self) -> dict[str, Interpreter]:
        if self._known is None:
            stored = await self._registry.sessions(self._id)
            known = {it: Interpreter(stored[it], "The server was restarted.") for it in stored}
            self._known = known if self._known is None else self._known
        return self._known

    async def open(self, name: str, language: str) -> Interpreter:
        """The session of that name, which is made in `language` if there is none."""
        known = await self.all()
        if name in known:
            return known[name]
        if len(known) >= MAX_SESSIONS:
            unused = (key for key, it in known.items() if not (it.is_alive or it.is_busy))
            if known.pop(next(unused, ""), None) is None:
                raise TooManyError("busy", f"There are {MAX_SESSIONS} sessions. Reset one.")
        known[name] = new = Interpreter(language)
        await self._store()
        return new

    async def reset(self, name: str) -> None:
        if (interpreter := (await self.all()).pop(name, None)) is None:
            raise MissingError("not_found", "There is no such session.")
        await interpreter.end()
        await self._store()

    async def describe(self) -> list[SessionState]:
        return [
            SessionState(
                name=name,
                language=it.language,
                state="busy" if it.is_busy else "idle" if it.is_alive else "ended",
                cells=it.cells if it.is_alive else 0,
            )
            for name, it in (await self.all()).items()
        ]

    async def _store(self) -> None:
        async with self._storing:
            languages = {name: it.language for name, it in (await self.all()).items()}
            await self._registry.note_sessions(self._id, languages)
