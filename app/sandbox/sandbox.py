"""A box whose interpreter boots, waits for one program, runs it, and is never used again."""

import asyncio
import io
import secrets
import signal
import tarfile
import time
from collections.abc import Awaitable, Callable

from app.concurrency import in_thread_if
from app.sandbox import launch
from app.sandbox.backends.box import Backend, BoxSpec, Listener, Usage, environment
from app.sandbox.languages import NODE_HEAP_SHARE, Boot, node_heap_mib
from app.sandbox.program import (
    MAX_BYTES_OUT,
    MAX_FILES_OUT,
    MAX_OMITTED,
    Outcome,
    Program,
    SandboxError,
    Status,
    Stream,
    without_fence,
)
from app.sandbox.tiers import Tier
from app.sandbox.transcript import Trailer, Transcript, Watcher
from tollbox.contract.runs import File, OmittedFile

_BOOT_SECONDS = 120
_STOP_SECONDS = 10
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
        self._listener: Listener | None = None
        self._wake: Callable[[], None] = lambda: None
        self.broken = False

        self._runtime, self._boot = backend.runtime, boot
        inside = f"{backend.runtime}/inside"
        blanks = {"inside": inside, "heap": node_heap_mib(tier)}
        limits = (MAX_FILES_OUT, MAX_BYTES_OUT, MAX_OMITTED, int(boot.returns_all_files))
        collecting = ",".join(map(str, (self._stamp, *limits)))
        command = [word.format_map(blanks) for word in boot.command]
        variables = environment(backend.runtime, tier)
        variables |= {name: value.format_map(blanks) for name, value in boot.environment}
        first = [f"{inside}/supervise.sh", collecting, boot.main]
        spec = BoxSpec(
            tier, (*([f"{inside}/cases.sh"] if boot.runs_cases else first), *command), variables
        )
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

    def read_with(self, listener: Listener) -> None:
        """Gives it all output from now on."""
        self._listener = listener

    async def until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Checks `condition` whenever output comes. False if the time ran out first."""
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
        script = launch.script(program, self._runtime) if self._boot.is_cold else b""
        job = await in_thread_if(bool(program.files), lambda: pack(program, script, self._stamp))
        transcript = Transcript(
            b"\xff" + self._secret,
            program.tier.output,
            watcher,
            compiles=bool(program.runner.compile),
        )
        self.read_with(transcript.feed)
        self.box.apply_cpu_limit()

        def is_over() -> bool:
            return transcript.ended or transcript.overflowed

        in_time, compile_milliseconds, milliseconds = True, 0.0, 0.0
        if transcript.is_compiling:
            started = time.perf_counter()
            self.box.send(job)
            in_time = await self.until(
                lambda: is_over() or not transcript.is_compiling, program.compile_seconds
            )
            compile_milliseconds, job = _milliseconds_since(started), b"\n"
        cpu_before, compiler_characters = None, 0
        if has_run := not transcript.is_compiling:
            cpu_before, started = await self.box.cpu_seconds(), time.perf_counter()
            compiler_characters = transcript.stderr_length()
            self.box.send(job + program.stdin, last=True)
            in_time = await self.until(is_over, program.seconds)
            milliseconds = _milliseconds_since(started)

        trailer = transcript.trailer
        cpu_after = await self.box.cpu_seconds(trailer.usage if trailer else None)
        if not transcript.ended:
            await self._stop(transcript)
        if trailer:
            exit_code = trailer.exit_code
        elif in_time and not transcript.overflowed:
            exit_code = await self.box.exit_code()
        else:
            exit_code = _KILLED
        trailer = transcript.trailer
        usage = await self.box.usage(trailer.usage if trailer else None)
        files, omitted = await self._collect(transcript, trailer, make_room)
        texts = transcript.texts()
        # What it printed on its way out does not replace the reason for stopping it.
        overflowed = transcript.overflowed and in_time
        status = status_of(
            program.tier,
            exit_code,
            usage,
            in_time=in_time,
            overflowed=overflowed,
            is_node=program.language.is_node,
        )
        cpu = None if cpu_before is None or cpu_after is None else max(0, cpu_after - cpu_before)
        return Outcome(
            status if has_run else "compile_error",
            exit_code,
            milliseconds,
            usage.memory_peak,
            *texts,
            files,
            omitted,
            compile_milliseconds,
            cpu and round(cpu * 1000, 2),
            None if has_run or status in ("ok", "error") else status,
            compiler_characters,
        )

    async def _stop(self, transcript: Transcript) -> None:
        """Leaves the box to report the program's files, unless it cannot."""
        await self.box.kill_program()
        if not await self.until(lambda: transcript.ended, _STOP_SECONDS):
            await self.box.kill()
            await self.until(lambda: transcript.closed, _COLLECT_SECONDS)

    async def _collect(
        self,
        transcript: Transcript,
        trailer: Trailer | None,
        make_room: Callable[[], Awaitable[object]] | None,
    ) -> tuple[list[File], list[OmittedFile]]:
        if trailer and trailer.has_files:
            await self.until(
                lambda: transcript.closed or transcript.has_large_report, _COLLECT_SECONDS
            )
        if make_room and transcript.is_large:
            self.box.read_output(False)
            await make_room()
            self.box.read_output(True)
        if trailer is None:
            return [], [OmittedFile("out/", "the whole sandbox ended, and its files with it")]
        if not trailer.has_files:
            return [], []
        if transcript.has_large_report:
            await self.until(lambda: transcript.closed, _COLLECT_SECONDS)
        return transcript.files("" if self._boot.returns_all_files else "out/")

    async def _start(self) -> None:
        try:
            await self.box.start()
        except SandboxError as error:
            self._on_output("stderr", str(error).encode())
            self._on_output("stderr", b"")
        else:
            self.box.send(self._secret + b"\n")

    def _on_output(self, stream: Stream, data: bytes) -> None:
        if self._listener is not None:
            self._listener(stream, data)
            self._wake()
        elif stream == "stderr" and data:
            self._stderr_tail = (self._stderr_tail + data)[-2000:]
        elif data == b"R" or stream == "stderr":
            self.broken |= not data
            if not self._booted.done():
                self._booted.set_result(True)
        else:
            self.broken = True


def pack(program: Program, script: bytes, stamp: int | None = None) -> bytes:
    """A line, the code, and a tar of the files; stdin follows. The line has their two sizes,
    at a fixed width, and for wait.sh the script to run."""
    code = without_fence(program.code).encode()
    archive = io.BytesIO()
    if program.files:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for path, content in program.files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mtime = len(content), stamp or int(time.time())
                entry.mtime -= path in program.returned_uploads  # It then counts as written.
                entry.mode = 0o755 if content.startswith(b"#!") else 0o644
                tar.addfile(entry, io.BytesIO(content))
    line = b"%9d %9d%s\n" % (len(code), archive.tell(), script and b" " + script)
    return b"".join((line, code, archive.getbuffer()))


def _milliseconds_since(start: float) -> float:
    return round((time.perf_counter() - start) * 1000, 2)


def status_of(
    tier: Tier,
    exit_code: int,
    usage: Usage,
    *,
    in_time: bool,
    overflowed: bool,
    is_node: bool = True,
) -> Status:
    if overflowed:
        return "output_limit"
    if not in_time:
        return "timeout"
    if exit_code == 0:
        return "ok"
    # V8 aborts by itself at its heap limit, a little before the kernel would step in.
    heap_was_full = is_node and (usage.memory_peak or 0) >= tier.memory * NODE_HEAP_SHARE * 0.75
    if usage.out_of_memory or (exit_code == _ABORTED and heap_was_full):
        return "memory_limit"
    return "error"
