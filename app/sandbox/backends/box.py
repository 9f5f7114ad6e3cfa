"""The interface that both backends implement: a confined process tree and its three streams."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from app.sandbox.languages import Languages
from app.sandbox.program import Layer, Stream
from app.sandbox.tiers import Tier

UID = 1000
DISK_FOLDERS = ("/sandbox", "/home/user", "/workspace")
"""A disk is at each of these, since programs that were written for other services expect them."""

# Gets each chunk of a stream, and then b"" when the stream ends.
Listener = Callable[[Stream, bytes], None]


class BoxSpec(Struct, frozen=True):
    tier: Tier
    script: tuple[str, ...]
    """A shell script and its arguments, which the box's first process runs."""
    environment: dict[str, str]
    disk: Path | None = None
    """Where the persistent disk mounted at /sandbox is kept; made on first use."""
    layers: tuple[Layer, ...] = ()


class Usage(Struct, frozen=True):
    memory_peak: int | None
    out_of_memory: bool
    cpu_seconds: float | None = None


class Box(ABC):
    """Starts at idle priority. Its owner must `destroy` it, whether or not it started."""

    def __init__(self, spec: BoxSpec, listener: Listener) -> None:
        self.spec = spec
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._input: int | None = None
        self._unsent = bytearray()
        self._input_ends = False

    @abstractmethod
    async def start(self) -> None:
        """Raises SandboxError."""

    @abstractmethod
    def raise_priority(self) -> None:
        """Raises the CPU priority from idle to normal."""

    @abstractmethod
    def apply_cpu_limit(self) -> None:
        """Applies the tier's CPU quota, which does not hold while the box boots."""

    def read_output(self, is_wanted: bool) -> None:  # noqa: B027
        """While it is not wanted, output stays in the box, whose writer then waits."""

    @abstractmethod
    async def kill_program(self) -> None:
        """Kills every process but the first, which can then report."""

    @abstractmethod
    async def kill(self) -> None: ...

    @abstractmethod
    async def exit_code(self) -> int:
        """Waits for the first process to end."""

    @abstractmethod
    async def usage(self, seen_inside: Usage | None) -> Usage:
        """Memory use. A backend that cannot measure it returns the supervisor's `seen_inside`."""

    async def cpu_seconds(self, seen_inside: Usage | None = None) -> float | None:
        """The CPU time of all its processes so far, or None where the kernel does not count it."""
        return None

    def is_runnable(self) -> bool:
        """Whether one of its threads is on a core, or waits for one. False if that is not known."""
        return False

    def memory_kills(self, seen_inside: int) -> int:
        """How many of its processes the kernel has killed for memory."""
        return seen_inside

    @abstractmethod
    async def destroy(self) -> None: ...

    @abstractmethod
    def _close_input(self, descriptor: int) -> None: ...

    @property
    def unsent(self) -> int:
        return len(self._unsent)

    def send(self, data: bytes, *, last: bool = False) -> None:
        """Queues bytes for standard input. What the box never reads is dropped."""
        if self._input is None:
            return
        waiting = bool(self._unsent)
        self._unsent += data
        self._input_ends = last
        if not waiting:
            self._flush()
            if self._unsent and self._input is not None:
                self._loop.add_writer(self._input, self._flush)

    def _flush(self) -> None:
        if self._input is None:
            return
        try:
            del self._unsent[: os.write(self._input, self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self._end_input()
            return
        if self._unsent:
            return
        if self._input_ends:
            self._end_input()
        else:
            self._loop.remove_writer(self._input)

    def _end_input(self) -> None:
        descriptor, self._input, self._unsent = self._input, None, bytearray()
        if descriptor is not None:
            self._loop.remove_writer(descriptor)
            self._close_input(descriptor)


class Backend(Protocol):
    name: str
    runtime: str
    """Where the runtime is, as seen from inside a box."""
    languages: Languages
    """Those that the runtime has."""
    prewarms: bool
    """Whether idle boxes are cheap enough to keep before anyone has asked for one."""
    protects_first_process: bool
    """Whether a program is kept from the memory and descriptors of its box's first process."""

    def box(self, spec: BoxSpec, listener: Listener) -> Box: ...

    def close(self) -> None: ...


def environment(runtime: str, tier: Tier) -> dict[str, str]:
    """All that a program finds in its environment."""
    pools = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")
    folders = ("inside/bin", "python/bin", "bin", "toolchains/bin", "node_modules/.bin")
    return {
        "PATH": "".join(f"{runtime}/{folder}:" for folder in folders) + "/usr/bin:/bin",
        "HOME": "/tmp/home",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "MPLBACKEND": "agg",
        "GIT_CONFIG_SYSTEM": f"{runtime}/inside/gitconfig",
        **{f"{pool}_NUM_THREADS": str(tier.threads) for pool in pools},
        **dict.fromkeys(("GOMAXPROCS", "LOKY_MAX_CPU_COUNT"), str(tier.threads)),
    }
