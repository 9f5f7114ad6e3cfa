"""Commands that run in the background. Their output is kept here, so that it outlasts a stop."""

import asyncio
import secrets
import signal
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import asdict, replace

from app.sandbox.output import Output
from app.sandbox.program import Stream
from app.units import MIB, iso
from app.workspaces.process import Controls
from tollbox.contract.commands import CellResult, CommandResult, JobOutput, JobState, WrittenFile
from tollbox.contract.errors import ApiError, ConflictError, MissingError, TooManyError

MAX_JOBS = 16
KEPT_BYTES = MIB
_KEPT_AFTER_A_STOP = 64 * 1024
_DYING_SECONDS = 8

Run = Callable[[Controls], Awaitable[CommandResult]]


class Job:
    def __init__(self, command: str, run: Run) -> None:
        self.id = f"job_{secrets.token_hex(6)}"
        shown = command if len(command) <= 200 else f"{command[:199]}…"
        self._state = JobState(
            job_id=self.id,
            command=shown,
            started_at=iso(time.time()),
            status="running",
            exit_code=None,
            output_size=0,
        )
        self._output, self._dropped = bytearray(), 0
        self._was_killed = False
        self.controls = Controls(Output(None, self._on_output))
        self.task = asyncio.create_task(self._run(run))

    async def _run(self, run: Run) -> None:
        try:
            self._note(await run(self.controls))
        except ApiError as error:
            if not self.controls.started.is_set():
                raise
            self.controls.output.explain(str(error))
            reason = error.details.get("stopReason")
            self._state = replace(self._state, status="stopped", stop_reason=reason)
        finally:
            # These hold its process, with megabytes of input that it may not have read.
            self.controls.send_signal, self.controls.send_input = lambda _: None, None

    def _note(self, result: CommandResult) -> None:
        self._state = replace(
            self._state,
            status="killed" if self._was_killed and result.status == "error" else result.status,
            exit_code=result.exit_code,
            language=result.language,
            hint=result.hint,
        )
        if isinstance(result, CellResult):
            self._state = replace(
                self._state,
                session=result.session,
                exception=result.exception,
                files=[WrittenFile(file.path) for file in result.files],
                omitted_files=result.omitted_files,
                state_lost=result.state_lost,
                notice=result.notice,
            )

    def _on_output(self, _: Stream, text: str) -> None:
        self._output += text.encode()
        self.keep(KEPT_BYTES)

    def keep(self, size: int) -> None:
        """Drops all but the last `size` bytes of its output."""
        cut = self._next_character(max(0, len(self._output) - size))
        del self._output[:cut]
        self._dropped += cut

    def _next_character(self, at: int) -> int:
        """The first place from `at` on that is not inside a character."""
        while at < len(self._output) and self._output[at] & 0xC0 == 0x80:
            at += 1
        return at

    def describe(self) -> JobState:
        if self.task.done():
            self.task.result()  # After a failure of ours, it must not seem to run for ever.
        return replace(self._state, output_size=self._dropped + len(self._output))

    def read(self, offset: int, limit: int) -> JobOutput:
        """Its state, and up to `limit` bytes of its output from `offset` on."""
        start = self._next_character(min(max(0, offset - self._dropped), len(self._output)))
        end = self._next_character(min(start + limit, len(self._output)))
        return replace(
            JobOutput(**asdict(self.describe()), next_offset=self._dropped + end),
            output=self._output[start:end].decode(),
            missed=max(0, self._dropped - offset),
        )

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self.task], timeout=seconds)

    def write(self, data: bytes, *, is_last: bool) -> None:
        if self.controls.send_input is None:
            raise ConflictError("stdin_closed", "It has ended, or is a cell, which has no stdin.")
        self.controls.send_input(data, is_last)

    async def kill(self, how: signal.Signals) -> None:
        """Returns when it has ended, or has had some seconds to."""
        if not self.task.done():
            self._was_killed = True
            self.controls.send_signal(how)
            await self.wait(_DYING_SECONDS)


class Jobs:
    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    async def start(self, command: str, run: Run) -> Job:
        """When there are too many, the oldest that has ended is forgotten."""
        if sum(not job.task.done() for job in self._jobs.values()) >= MAX_JOBS:
            raise TooManyError("busy", f"{MAX_JOBS} jobs are running. Wait for one, or kill one.")
        job = Job(command, run)
        self._jobs[job.id] = job
        try:
            await job.controls.until_started(job.task)
        except Exception:
            self._jobs.pop(job.id, None)
            raise
        if len(self._jobs) > MAX_JOBS:
            self._jobs.pop(next((it.id for it in self._jobs.values() if it.task.done()), ""), None)
        return job

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            kept = f"The last {MAX_JOBS} are kept, until the server restarts."
            raise MissingError("not_found", f"There is no such job. {kept}")
        return self._jobs[job_id]

    def describe(self) -> list[JobState]:
        return [job.describe() for job in self._jobs.values() if job.controls.started.is_set()]

    def shorten(self) -> None:
        """A stopped workspace holds no slot, so it may keep little in the server's memory."""
        for job in self._jobs.values():
            job.keep(_KEPT_AFTER_A_STOP)
