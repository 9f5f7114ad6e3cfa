"""A program that the guest is running: its input, its output and its end."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from app.executions.request import MAX_STDIN_BYTES
from app.sandbox.ending import Ending
from app.sandbox.mux import CHUNK, Channel, ClosedError
from app.sandbox.output import Output
from app.sandbox.program import Stream
from app.units import MIB
from app.workspaces import guest_replies
from app.workspaces.guest import pipes
from tollbox.contract.errors import ConflictError, TooManyError

_STREAMS: dict[bytes, Stream] = {pipes.STDOUT: "stdout", pipes.STDERR: "stderr"}
# A job may print for hours, and the server's time is shared with paid calls.
_BYTES_PER_SECOND = 32 * MIB


class Start(Struct):
    memory_kills: int
    pid: int = 0


class Controls:
    """What the caller of a command or a cell holds of it, from before its start."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.started = asyncio.Event()
        # Whoever starts the program sets these two.
        self.send_signal: Callable[[int], None] = lambda _: None
        self.send_input: Callable[[bytes, bool], None] | None = None

    async def until_started(self, running: asyncio.Task[object]) -> None:
        """Raises what `running` raises before its program has started."""
        starting = asyncio.ensure_future(self.started.wait())
        await asyncio.wait([starting, running], return_when=asyncio.FIRST_COMPLETED)
        starting.cancel()
        if not self.started.is_set():
            await running


class Process:
    def __init__(
        self,
        channel: Channel,
        start: Start,
        notify: Callable[..., None],
        count_memory_kills: Callable[[int], int],
    ) -> None:
        """`notify` asks the guest for something about this program. `count_memory_kills` takes
        the guest's count, and returns the best that is known."""
        self._channel, self._notify, self._count = channel, notify, count_memory_kills
        self.pid = start.pid
        self._kills_before = count_memory_kills(start.memory_kills)
        self._unsent, self._input_ends = bytearray(), False
        self._has_input = asyncio.Event()

    def send_signal(self, number: int) -> None:
        self._notify("send_signal", number=number)

    def spare_its_processes(self) -> None:
        """Later interrupts pass over those that it has started so far."""
        self._notify("spare_processes")

    def write(self, data: bytes, is_last: bool = False) -> None:
        self._unsent += data
        self._input_ends = is_last
        self._has_input.set()

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def check_takes_input(self) -> None:
        if self._input_ends:
            raise ConflictError("stdin_closed", "Its standard input is closed.")

    def write_stdin(self, data: bytes, is_last: bool) -> None:
        """`write`, for a caller's own bytes. Raises ApiError."""
        self.check_takes_input()
        if len(self._unsent) + len(data) > 2 * MAX_STDIN_BYTES:
            raise TooManyError("busy", "It has not yet read what was written before.")
        self.write(data, is_last)

    async def follow(
        self,
        on_output: Callable[[Stream, bytes], object],
        on_report: Callable[[bytes], object] = lambda _: None,
        has_room: Callable[[], Awaitable[object]] | None = None,
    ) -> Ending:
        """The program's output waits for `has_room`."""
        sending = asyncio.create_task(self._send())
        try:
            while (message := await self._channel.receive())[:1] in (*_STREAMS, pipes.REPORT):
                if stream := _STREAMS.get(message[:1]):
                    on_output(stream, message[1:])
                else:
                    on_report(message[1:])
                if has_room:
                    await has_room()
                if len(message) > CHUNK // 2:
                    await asyncio.sleep(len(message) / _BYTES_PER_SECOND)
        finally:
            sending.cancel()
        ending = guest_replies.result(message, Ending, "The program")
        kills = self._count(ending.memory_kills) - self._kills_before
        return replace(ending, memory_kills=kills, shares_memory=True)

    async def _send(self) -> None:
        with suppress(ClosedError):
            while self._unsent or not self._input_ends:
                if not self._unsent:
                    await self._has_input.wait()
                    self._has_input.clear()
                await self._channel.send(part := bytes(self._unsent[:CHUNK]))
                del self._unsent[: len(part)]
            self._channel.end()
