"""Commands that run in the background. Their output is kept here, so that it outlasts a stop."""

import asyncio
import secrets
import signal
import time
from collections.abc import Awaitable, Callable
from typing import Any

from app.sandbox.program import Stream
from app.units import MIB, iso
from app.workspaces.console import Console
from tollbox.contract.errors import ApiError, ConflictError, MissingError, TooManyError

MAX_JOBS = 16
KEPT_BYTES = MIB
_KEPT_AFTER_A_STOP = 64 * 1024
_DYING_SECONDS = 8

Run = Callable[[Console], Awaitable[dict[str, Any]]]


class Job:
    def __init__(self, command: str, run: Run) -> None:
        self.id = f"job_{secrets.token_hex(6)}"
        shown = command if len(command) <= 200 else f"{command[:199]}…"
        self._facts = {"jobId": self.id, "command": shown, "startedAt": iso(time.time())}
        self._output, self._dropped = bytearray(), 0
        self._was_killed = False
        self.console = Console(None, self._on_output)
        self.task = asyncio.create_task(self._run(run))

    async def _run(self, run: Run) -> dict[str, Any]:
        try:
            answer = await run(self.console)
        except ApiError as error:
            if not self.console.started.is_set():
                raise
            self.console.explain(str(error))
            return {"status": "stopped", "exitCode": None} | error.details
        finally:
            # These hold its process, with megabytes of input that it may not have read.
            self.console.send_signal, self.console.send_input = lambda _: None, None
        if self._was_killed and answer["status"] == "error":
            answer["status"] = "killed"
        # A cell's files are named, since they are still in the workspace.
        named = (
            {"files": [{"path": it.path} for it in answer["files"]]} if "files" in answer else {}
        )
        return {key: it for key, it in answer.items() if key not in ("stdout", "stderr")} | named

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

    def describe(self) -> dict[str, Any]:
        state = self.task.result() if self.task.done() else {"status": "running", "exitCode": None}
        return self._facts | state | {"outputSize": self._dropped + len(self._output)}

    def read(self, offset: int, limit: int) -> dict[str, Any]:
        """Its state, and up to `limit` bytes of its output from `offset` on."""
        start = self._next_character(min(max(0, offset - self._dropped), len(self._output)))
        end = self._next_character(min(start + limit, len(self._output)))
        missed = {"missed": self._dropped - offset} if offset < self._dropped else {}
        part = {"output": self._output[start:end].decode(), "nextOffset": self._dropped + end}
        return self.describe() | part | missed

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self.task], timeout=seconds)

    def write(self, data: bytes, *, is_last: bool) -> None:
        if self.console.send_input is None:
            raise ConflictError("stdin_closed", "It has ended, or is a cell, which has no stdin.")
        self.console.send_input(data, is_last)

    async def kill(self, how: signal.Signals) -> None:
        """Returns when it has ended, or has had some seconds to."""
        if not self.task.done():
            self._was_killed = True
            self.console.send_signal(how)
            await self.wait(_DYING_SECONDS)


async def until_started(console: Console, task: asyncio.Future[Any]) -> None:
    """Raises what `task` raises before its program has started."""
    starting = asyncio.ensure_future(console.started.wait())
    await asyncio.wait([starting, task], return_when=asyncio.FIRST_COMPLETED)
    starting.cancel()
    if not console.started.is_set():
        await task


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
            await until_started(job.console, job.task)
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

    def describe(self) -> list[dict[str, Any]]:
        return [job.describe() for job in self._jobs.values() if job.console.started.is_set()]

    def shorten(self) -> None:
        """A stopped workspace holds no slot, so it may keep little in the server's memory."""
        for job in self._jobs.values():
            job.keep(_KEPT_AFTER_A_STOP)
