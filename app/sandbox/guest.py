"""A box whose first program is a *guest*: code of ours that the host speaks to in channels."""

import asyncio
import functools
import io
import zipfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import structlog
from msgspec.structs import replace

from app.concurrency import BackgroundTasks
from app.sandbox.backends.box import Backend, BoxSpec
from app.sandbox.mux import MAX_CHANNELS, WINDOW, Channel, ClosedError, Mux, ProtocolError
from app.sandbox.program import SandboxError, Stream

log = structlog.get_logger()

_ROOT = Path(__file__).parents[2]
_BOOT_SECONDS = 120
_START = 'head -c "$1" >/tmp/home/.guest.zip\npython -P -S /tmp/home/.guest.zip'
# More than a guest that keeps to its windows can be behind with reading.
_MOST_UNSENT = MAX_CHANNELS * WINDOW // 2

Accept = Callable[[Channel, dict[str, Any]], Coroutine[Any, Any, None]]
"""Answers a channel that the guest has opened."""


@functools.cache
def archive(package: str, *modules: str) -> bytes:
    """A zip that runs `package`, which may import `modules` and the mux."""
    sources = [path for path in (_ROOT / package.replace(".", "/")).iterdir() if path.is_file()]
    sources += [_ROOT / f"{name.replace('.', '/')}.py" for name in (*modules, "app.sandbox.mux")]
    files = {path.relative_to(_ROOT): path.read_bytes() for path in sources}
    blank = {folder / "__init__.py": b"" for path in files for folder in path.parents[:-1]}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as zipped:
        for path, content in (blank | files).items():
            zipped.writestr(str(path), content)
        zipped.writestr("__main__.py", f"import {package}.__main__")
    return packed.getvalue()


class Guest:
    """Its owner must `close` it, whether or not it started."""

    def __init__(self, backend: Backend, spec: BoxSpec, program: bytes, accept: Accept) -> None:
        """`program` is an `archive`. The spec's script has shell commands to run before it."""
        script = ("-c", "\n".join((*spec.script, _START)), "init", str(len(program)))
        self._box = backend.box(replace(spec, script=script), self._on_output)
        self._program, self._tasks = program, BackgroundTasks()
        self.mux = Mux(
            self._write, lambda *opened: self._tasks.start(accept(*opened)), is_host=True
        )
        self.is_broken = False
        self._stderr_tail = b""

    async def start(self) -> None:
        """Raises SandboxError."""
        self._box.raise_priority()
        await self._box.start()
        self._box.send(self._program)
        if not await self.answers(_BOOT_SECONDS):
            reason = self._stderr_tail.decode(errors="replace").strip()
            raise SandboxError(f"the sandbox did not start: {reason or 'no reason given'}")
        self._box.apply_cpu_limit()

    async def answers(self, seconds: float) -> bool:
        try:
            with self.mux.open(do="ping") as channel:
                await asyncio.wait_for(channel.receive(), seconds)
        except (ClosedError, TimeoutError):
            return False
        return True

    def memory_kills(self, seen_inside: int) -> int:
        return 0 if self.is_broken else self._box.memory_kills(seen_inside)

    async def close(self) -> None:
        self._break()
        await self._box.destroy()

    def _break(self) -> None:
        self.is_broken = True
        self.mux.close()

    def _write(self, data: bytes) -> None:
        self._box.send(data)
        if self._box.unsent > _MOST_UNSENT:
            self._break()

    def _on_output(self, stream: Stream, data: bytes) -> None:
        if stream == "stderr" and data:
            self._stderr_tail = (self._stderr_tail + data)[-2000:]
        elif not data:
            self._break()
        elif not self.is_broken:
            try:
                self.mux.feed(data)
            except ProtocolError as error:
                log.warning("guest_broke_protocol", reason=str(error))
                self._break()
