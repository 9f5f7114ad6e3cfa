"""A box whose interpreter boots, waits for one program, runs it, and is never used again."""

import asyncio
import io
import marshal
import secrets
import tarfile
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from app.concurrency import in_thread_if
from app.sandbox import launch
from app.sandbox.backends.box import Backend, BoxSpec, Listener, environment
from app.sandbox.backends.templates import Template
from app.sandbox.clock import Allowed, Clock, Step
from app.sandbox.ending import KILLED, Ending, outcome_of
from app.sandbox.languages import Boot, node_heap_mib
from app.sandbox.output import STREAMS, Output, RawOutput, Watcher
from app.sandbox.program import (
    MAX_BYTES_OUT,
    MAX_FILES_OUT,
    MAX_OMITTED,
    Layer,
    Outcome,
    Program,
    SandboxError,
    Stream,
    without_fence,
)
from app.sandbox.tiers import Tier
from app.sandbox.transcript import Trailer, Transcript
from tollbox.contract.runs import File, OmittedFile

_BOOT_SECONDS = 120
_STOP_SECONDS = 10
_COLLECT_SECONDS = 30
# An install then ends at once, and succeeds if its packages were fetched beforehand.
_OFFLINE = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "NPM_CONFIG_OFFLINE": "true"}


def spec_of(backend: Backend, tier: Tier, boot: Boot, stamp: int = 0) -> BoxSpec:
    inside = f"{backend.runtime}/inside"
    blanks = {"inside": inside, "heap": node_heap_mib(tier), "stack": tier.memory // 1024}
    limits = (MAX_FILES_OUT, MAX_BYTES_OUT, MAX_OMITTED, int(boot.returns_all_files))
    collecting = "" if boot.is_for_cases else ",".join(map(str, (stamp, *limits)))
    command = [word.format_map(blanks) for word in boot.command]
    variables = environment(backend.runtime, tier) | _OFFLINE
    variables |= {name: value.format_map(blanks) for name, value in boot.environment}
    first = [f"{inside}/supervise.sh", collecting, boot.main]
    return BoxSpec(
        tier, (*([f"{inside}/cases.sh"] if boot.runs_cases else first), *command), variables
    )


class Sandbox:
    def __init__(
        self,
        backend: Backend,
        tier: Tier,
        boot: Boot,
        layers: tuple[Layer, ...] = (),
        template: Template | None = None,
    ) -> None:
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
        spec = replace(spec_of(backend, tier, boot, self._stamp), layers=layers)
        self.box = (template or backend).box(spec, self._on_output)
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
        output = Output(program.tier.output, watcher)
        compiles = bool(program.runner.compile)
        transcript = Transcript(b"\xff" + self._secret, output, compiles=compiles)
        self.read_with(transcript.feed)
        self.box.apply_cpu_limit()

        def is_over() -> bool:
            return transcript.ended or output.overflowed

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
            compiler_characters = output.stderr_length()
            self.box.send(job + program.stdin, last=True)
            in_time = await self.until(is_over, program.seconds)
            milliseconds = _milliseconds_since(started)

        trailer = transcript.trailer
        cpu_after = await self.box.cpu_seconds(trailer.usage if trailer else None)
        if not transcript.ended:
            await self._stop(transcript)
        if trailer:
            exit_code = trailer.exit_code
        elif in_time and not output.overflowed:
            exit_code = await self.box.exit_code()
        else:
            exit_code = KILLED
        trailer = transcript.trailer
        usage = await self.box.usage(trailer.usage if trailer else None)
        files, omitted = await self._collect(transcript, trailer, make_room)
        printed = transcript.finish()
        ending = Ending(
            exit_code,
            has_run=has_run,
            in_time=in_time,
            # What it printed on its way out does not replace the reason for stopping it.
            overflowed=output.overflowed and in_time,
            memory_kills=int(usage.out_of_memory),
            memory_peak=usage.memory_peak,
        )
        cpu = None if cpu_before is None or cpu_after is None else max(0, cpu_after - cpu_before)
        return replace(
            outcome_of(program, ending, printed),
            milliseconds=milliseconds,
            compile_milliseconds=compile_milliseconds,
            cpu_milliseconds=cpu and round(cpu * 1000, 2),
            compiler_characters=compiler_characters,
            files=files,
            omitted=omitted,
        )

    async def step(self, job: bytes, allowed: Allowed, room: int) -> Step:
        """Runs a test case or its compiler, from a `pack`ed job with its input. No files return."""
        await self.ready()
        output = RawOutput(room)
        transcript = Transcript(b"\xff" + self._secret, output)
        self.read_with(transcript.feed)
        self.box.apply_cpu_limit()
        clock = await Clock.started(self.box)
        self.box.send(job, last=True)
        while not await self.until(lambda: transcript.ended or output.overflowed, clock.tick):
            await clock.read(is_running=True)
            if not clock.is_within(allowed):
                break
        await clock.read(is_running=False)
        if trailer := transcript.trailer:
            exit_code = trailer.exit_code
        else:
            exit_code = await self.box.exit_code() if transcript.ended else KILLED
            await self.box.kill()
        usage = await self.box.usage(None)
        transcript.finish()
        ending = Ending(
            exit_code,
            in_time=clock.is_within(allowed),
            overflowed=output.overflowed,
            memory_kills=int(usage.out_of_memory),
            memory_peak=usage.memory_peak,
        )
        stdout, stderr = (bytes(output.raw[stream]) for stream in STREAMS)
        return Step(ending, round(clock.wall * 1000, 2), clock.cpu, clock.asleep, stdout, stderr)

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


def pack(
    program: Program,
    script: bytes,
    stamp: int | None = None,
    start: dict[str, object] | None = None,
) -> bytes:
    """A line, the code, `start`, and a tar of the files; stdin follows. The line has four sizes,
    at a fixed width, and for wait.sh the script to run. `start` tells a waiting Python of a test
    case's arguments, or of the command that is to take its place."""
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
    how = marshal.dumps(start, 2) if start else b""
    sizes = (len(code), archive.tell(), len(program.stdin), len(how))
    line = b"%9d %9d %9d %9d%s\n" % (*sizes, script and b" " + script)
    return b"".join((line, code, how, archive.getbuffer()))


def _milliseconds_since(start: float) -> float:
    return round((time.perf_counter() - start) * 1000, 2)
