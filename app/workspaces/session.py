"""A workspace from one start to its stop: its box, and the link to the guest program in it."""

import asyncio
import functools
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import structlog

from app.concurrency import BackgroundTasks
from app.sandbox.backends.box import Backend, BoxSpec, environment
from app.sandbox.program import SandboxError, Stream
from app.sandbox.tiers import SMALLEST, Tier
from app.workspaces.egress import Egress
from app.workspaces.guest.mux import MAX_CHANNELS, WINDOW, Channel, ClosedError, Mux, ProtocolError
from app.workspaces.guest.network import PROXY_PORT

log = structlog.get_logger()

_GUEST = Path(__file__).parent / "guest"
_BOOT_SECONDS = 120
# What was typed may hold the secret URL, and a server in /sandbox would share it.
_HISTORIES = ("HISTFILE", "PYTHON_HISTORY", "NODE_REPL_HISTORY", "SQLITE_HISTORY", "LESSHISTFILE")
# More than a guest that keeps to its windows can be behind with reading.
_MOST_UNSENT = MAX_CHANNELS * WINDOW // 2


@functools.cache
def _guest_archive() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", strict_timestamps=False) as archive:
        for source in (*_GUEST.glob("*.py"), *_GUEST.glob("*.sh")):
            archive.write(source, f"guest/{source.name}")
    return packed.getvalue()


def _variables(backend: Backend, tier: Tier, egress: Egress) -> dict[str, str]:
    """The environment: installs and settings go to the disk, caches and histories to /tmp."""
    variables = environment(backend.runtime, tier)
    variables |= {
        "HOME": "/sandbox",
        "SHELL": "/bin/bash",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "XDG_CACHE_HOME": "/tmp/home/.cache",
        "MPLCONFIGDIR": "/tmp/home/.cache/matplotlib",
        "IPYTHONDIR": "/tmp/home/.ipython",
    }
    variables |= {name: f"/tmp/home/.{name.lower()}" for name in _HISTORIES}
    if not egress:  # Trying again could not help.
        variables |= {"PIP_RETRIES": "0", "NPM_CONFIG_FETCH_RETRIES": "0"}
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    proxied = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    for name, value in proxied.items() if egress else ():
        variables[name] = variables[name.lower()] = value
    return variables


class Session:
    """Its owner must `close` it, whether or not it started."""

    def __init__(self, backend: Backend, tier: Tier, disk: Path, egress: Egress) -> None:
        script = ("-c", (_GUEST / "boot.sh").read_text(), "init", str(len(_guest_archive())))
        spec = BoxSpec(tier, script, _variables(backend, tier, egress), disk.absolute())
        self._box = backend.box(spec, self._on_output)
        self._egress, self._tasks = egress, BackgroundTasks()
        self.mux = Mux(self._write, self._accept, is_host=True)
        self.is_broken = False
        self.stop_reason = "crashed"
        """Why it broke. Whoever closes it on purpose says so first."""
        self._stderr_tail = b""

    async def start(self) -> None:
        """Raises SandboxError."""
        self._box.raise_priority()
        await self._box.start()
        self._box.send(_guest_archive())
        if not await self.answers(_BOOT_SECONDS):
            reason = self._stderr_tail.decode(errors="replace").strip()
            raise SandboxError(f"the workspace did not start: {reason or 'no reason given'}")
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

    def _accept(self, channel: Channel, request: dict[str, Any]) -> None:
        self._tasks.start(self._egress.serve(channel, request))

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


async def try_out(backend: Backend, folder: Path) -> None:
    """Starts a workspace with a disk in `folder`, and removes it. Raises SandboxError."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        session = Session(backend, SMALLEST, Path(scratch, "trial"), Egress(""))
        try:
            await session.start()
        finally:
            await session.close()
