"""A template: a booted Python, in a box of its own, that copies itself into each new box.

It serves one payer, since its copies share a hash seed and a memory layout. Their programs go to
them, never through it. inside/python/template.py is its code.
"""

import asyncio
import marshal
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from app.sandbox.backends.box import Box, BoxSpec, Listener
from app.sandbox.backends.native import Native, NativeBox
from app.sandbox.ending import KILLED
from app.sandbox.program import SandboxError, Stream


class Template(NativeBox):
    _FILTER = ()  # Each copy loads it, once it has made its mounts.

    def __init__(self, backend: Native, spec: BoxSpec) -> None:
        """`spec` is that of a box which waits for a Python program. Its owner must `close` it."""
        script = (f"{backend.runtime}/inside/template.sh", *spec.script[3:])
        variables = spec.environment | {"BOX_ROLE": "template"}
        # The kernel charges it for each copy's namespaces.
        tier = replace(spec.tier, memory=2 * spec.tier.memory)
        super().__init__(backend, BoxSpec(tier, script, variables), self._on_output)
        self._requests, self._its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._copies: set[asyncio.Event] = set()
        self.is_ready = self.is_broken = False
        self.said = b""
        self._starting = asyncio.ensure_future(self._start())

    def box(self, spec: BoxSpec, listener: Listener) -> Box:
        return _Copy(self._backend, spec, listener, self)

    def request(self, facts: tuple[int | str, ...], descriptors: Sequence[int]) -> None:
        """It waits in the socket while the template boots. Raises OSError."""
        socket.send_fds(self._requests, [marshal.dumps(facts, 2)], descriptors)

    def count_copy(self, is_gone: asyncio.Event) -> None:
        self._copies = {each for each in self._copies if not each.is_set()} | {is_gone}

    async def close(self) -> None:
        """Once its copies are gone, since they would end with it."""
        for is_gone in self._copies:
            await is_gone.wait()
        await self._starting
        self._requests.close()
        await self.destroy()

    async def _start(self) -> None:
        self._requests.setblocking(False)
        with self._its_end:
            try:
                await self.start()
            except SandboxError as error:
                self.is_broken, self.said = True, str(error).encode()

    def _stdin(self) -> tuple[int, int]:
        return os.dup(self._its_end.fileno()), os.dup(self._requests.fileno())

    def _on_output(self, stream: Stream, data: bytes) -> None:
        self.is_ready |= stream == "stdout" and data == b"R"
        self.is_broken |= not data
        self.said = (self.said + data)[-2000:]


class _Copy(NativeBox):
    def __init__(
        self, backend: Native, spec: BoxSpec, listener: Listener, template: Template
    ) -> None:
        super().__init__(backend, spec, listener)
        self._template, self._is_gone = template, asyncio.Event()
        template.count_copy(self._is_gone)

    def raise_priority(self) -> None:
        self._template.raise_priority()
        super().raise_priority()

    async def kill_program(self) -> None:
        self._cgroup.kill(_is_first_process)

    async def exit_code(self) -> int:
        """Its first process reports any other end itself."""
        if not self._cgroup.ran_out_of_memory():
            await asyncio.sleep(0.1)  # A template that is killed ends after its copies.
            if self._template.is_broken:
                raise SandboxError(f"its template ended: {self._template.said!r}")
        return KILLED

    async def destroy(self) -> None:
        try:
            await super().destroy()
        finally:
            self._is_gone.set()

    def _start_process(self, streams: tuple[int, int, int]) -> None:
        tier, entrances = self.spec.tier, []
        with ExitStack() as stack:
            for file in self._cgroup.entrances:
                entrances.append(os.open(file, os.O_WRONLY))
                stack.callback(os.close, entrances[-1])
            facts: tuple[int | str, ...] = (tier.disk, tier.shared_memory, *self.spec.script[1:3])
            self._template.request(facts, (*streams, *entrances))


def _is_first_process(pid: int) -> bool:
    """Raises OSError if that process is gone."""
    ids = Path(f"/proc/{pid}/status").read_bytes().rpartition(b"\nNSpid:")[2]
    return ids.partition(b"\n")[0].endswith(b"\t1")
