"""A box whose interpreter boots, waits for one program, runs it, and is never used again."""

import asyncio
import io
import secrets
import signal
import tarfile
import time
from collections.abc import Awaitable, Callable

from app.sandbox.backends.box import Backend, BoxSpec, Usage, environment
from app.sandbox.languages import NODE_HEAP_SHARE, Boot, node_heap_mib
from app.sandbox.program import (
    MAX_BYTES_OUT,
    MAX_FILES_OUT,
    MAX_OMITTED,
    File,
    Omitted,
    Outcome,
    Program,
    SandboxError,
    Status,
    Stream,
)
from app.sandbox.tiers import Tier
from app.sandbox.transcript import Transcript, Watcher

_BOOT_SECONDS = 120
_COLLECT_SECONDS = 30
_KILLED = 128 + signal.SIGKILL
_ABORTED = 128 + signal.SIGABRT


class Sandbox:
    def __init__(self, backend: Backend, tier: Tier, boot: Boot) -> None:
        self._loop = asyncio.get_running_loop()
        self._secret = secrets.token_hex(12).encode()
        # Uploaded files carry this time, which tells them from the ones that the program wrote.
        self._stamp = int(time.time()) - 1
        self._booted: asyncio.Future[bool] = self._loop.create_future()
        self._stderr_tail = b""
        self._transcript: Transcript | None = None
        self._wake: Callable[[], None] = lambda: None
        self.broken = False

        inside = f"{backend.runtime}/inside"
        blanks = {"inside": inside, "heap": node_heap_mib(tier)}
        collecting = f"{self._stamp},{MAX_FILES_OUT},{MAX_BYTES_OUT},{MAX_OMITTED}"
        command = [word.format_map(blanks) for word in boot.command]
        variables = environment(backend.runtime, tier)
        variables |= {name: value.format_map(blanks) for name, value in boot.environment}
        spec = BoxSpec(tier, (f"{inside}/supervise.sh", collecting, boot.main, *command), variables)
        self.box = backend.box(spec, self._on_output)
        self._starting = self._loop.create_task(self._start())

    @property
    def is_ready(self) -> bool:
        return self._booted.done() and not self.broken

    async def ready(self) -> None:
        """Waits, at full priority, for the interpreter. Raises SandboxError."""
        self.box.raise_priority()
        if not self._booted.done():
            await asyncio.wait([self._booted], timeout=_BOOT_SECONDS)
        if not self.is_ready:
            printed = self._stderr_tail.partition(b"\xff")[0]
            reason = printed.decode(errors="replace").strip() or "no reason given"
            raise SandboxError(f"the sandbox did not start: {reason}")

    async def destroy(self) -> None:
        self._starting.cancel()
        await self.box.destroy()

    async def run(
        self,
        program: Program,
        watcher: Watcher | None = None,
        make_room: Callable[[], Awaitable[object]] | None = None,
    ) -> Outcome:
        """Raises SandboxError only for a failure that is not the program's.

        `make_room` is awaited before a large result is taken out of the box.
        """
        await self.ready()
        job = await asyncio.to_thread(self._pack, program) if program.files else self._pack(program)
        transcript = self._transcript = Transcript(
            b"\xff" + self._secret, program.tier.output, watcher
        )
        self.box.apply_cpu_limit()
        started = time.perf_counter()
        self.box.send(job, last=True)
        in_time = await self._until(
            lambda: transcript.ended or transcript.overflowed, program.seconds
        )
        milliseconds = round((time.perf_counter() - started) * 1000, 2)

        trailer = transcript.trailer
        if not transcript.ended:
            await self.box.kill()
            await self._until(lambda: transcript.closed, _COLLECT_SECONDS)
        exit_code = trailer.exit_code if trailer else await self.box.exit_code()
        if trailer is None and not (in_time and transcript.ended and not transcript.overflowed):
            exit_code = _KILLED
        usage = await self.box.usage(trailer.usage if trailer else None)

        if trailer and trailer.has_files:
            await self._until(lambda: transcript.closed or transcript.is_large, _COLLECT_SECONDS)
        if make_room and transcript.is_large:
            self.box.read_output(False)
            await make_room()
            self.box.read_output(True)

        files: list[File] = []
        omitted: list[Omitted] = []
        if trailer is None:
            omitted = [Omitted("out/", "the program was stopped, so no files were collected")]
        elif trailer.has_files:
            if transcript.is_large:
                await self._until(lambda: transcript.closed, _COLLECT_SECONDS)
            files, omitted = transcript.files()
        output, stdout, stderr = transcript.texts()
        status = _status(
            program, exit_code, usage, in_time=in_time, overflowed=transcript.overflowed
        )
        peak = usage.memory_peak
        return Outcome(
            status, exit_code, milliseconds, peak, output, stdout, stderr, files, omitted
        )

    async def _start(self) -> None:
        try:
            await self.box.start()
        except SandboxError as error:
            self._on_output("stderr", str(error).encode())
            self._on_output("stderr", b"")
        else:
            self.box.send(self._secret + b"\n")

    def _on_output(self, stream: Stream, data: bytes) -> None:
        if self._transcript is not None:
            self._transcript.feed(stream, data)
            self._wake()
        elif stream == "stderr" and data:
            self._stderr_tail = (self._stderr_tail + data)[-2000:]
        elif data == b"R" or stream == "stderr":
            self.broken |= not data
            if not self._booted.done():
                self._booted.set_result(True)
        else:
            self.broken = True

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        if condition():
            return True
        met: asyncio.Future[bool] = self._loop.create_future()

        def check(*, late: bool = False) -> None:
            if not met.done() and (late or condition()):
                met.set_result(not late)

        self._wake = check
        timer = self._loop.call_later(seconds, lambda: check(late=True))
        try:
            return await met
        finally:
            timer.cancel()

    def _pack(self, program: Program) -> bytes:
        """Two sizes on a line of fixed width, the code, a tar of the files, then stdin."""
        code = program.code.encode()
        archive = io.BytesIO()
        if program.files:
            with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for path, content in program.files.items():
                    entry = tarfile.TarInfo(path)
                    entry.size, entry.mtime = len(content), self._stamp
                    entry.mode = 0o755 if content.startswith(b"#!") else 0o644
                    tar.addfile(entry, io.BytesIO(content))
        sizes = b"%9d %9d\n" % (len(code), archive.tell())
        return b"".join((sizes, code, archive.getbuffer(), program.stdin))


def _status(
    program: Program, exit_code: int, usage: Usage, *, in_time: bool, overflowed: bool
) -> Status:
    if overflowed:
        return "output_limit"
    if not in_time:
        return "timeout"
    if exit_code == 0:
        return "ok"
    # V8 aborts by itself at its heap limit, a little before the kernel would step in.
    heap_was_full = (usage.memory_peak or 0) >= program.tier.memory * NODE_HEAP_SHARE * 0.75
    if usage.out_of_memory or (exit_code == _ABORTED and heap_was_full):
        return "memory_limit"
    return "error"
