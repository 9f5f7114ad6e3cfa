"""The native backend: bubblewrap, cgroups and seccomp.

sh        joins the cgroup and gives up root; then becomes
bwrap     which makes the namespaces and mounts, and outside them waits for
init      pid 1 inside: a shell that the program can neither read nor kill, and the parent of
the interpreter
"""

import asyncio
import os
import shlex
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from app.sandbox.backends.box import DISK_FOLDERS, UID, Box, BoxSpec, Listener, Usage
from app.sandbox.backends.cgroups import Cgroup, Cgroups
from app.sandbox.backends.spawn import Child
from app.sandbox.languages import LANGUAGES, Languages
from app.sandbox.program import SandboxError, Stream
from app.sandbox.root import SYSTEM_FOLDERS
from app.sandbox.runtime import FONT_CACHE

# Per-user kernel limits are shared by a uid, so each live sandbox gets its own.
_FIRST_UID = 1_000_000_000
_UIDS_PER_SERVER = 4096
_FIRST_DISK_UID = 1_500_000_000
_LAUNCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_BIND_THEN_RUN = 'mount -n --bind "$0" "$1" && shift && exec "$@"'


class Native:
    name = "native"
    prewarms = protects_first_process = True

    def __init__(self, runtime: Path, languages: Languages = LANGUAGES) -> None:
        self.runtime, self.languages = str(runtime), languages
        self.is_root = os.geteuid() == 0
        try:
            self.cgroups = Cgroups()
        except OSError as error:
            raise SandboxError(f"cannot create cgroups: {error}") from error
        first = _FIRST_UID + os.getpid() % 65536 * _UIDS_PER_SERVER
        self.free_uids = list(range(first, first + _UIDS_PER_SERVER))
        # One thread for good: --die-with-parent follows the thread that spawned.
        self.launcher = ThreadPoolExecutor(1, "launcher")
        self.reaper = ThreadPoolExecutor(8, "reaper")
        self.bwrap_args = self._bwrap_args()

    def box(self, spec: BoxSpec, listener: Listener) -> Box:
        return NativeBox(self, spec, listener)

    def close(self) -> None:
        self.reaper.shutdown()
        self.launcher.shutdown()

    def _bwrap_args(self) -> list[str]:
        arguments = ["bwrap", "--unshare-all", "--unshare-user", "--as-pid-1"]
        arguments += ["--die-with-parent", "--new-session", "--clearenv"]
        arguments += ["--uid", str(UID), "--gid", str(UID), "--hostname", "sandbox"]
        arguments += ["--ro-bind", f"{self.runtime}/root", "/"]
        for folder in (*SYSTEM_FOLDERS, self.runtime):
            if os.path.isdir(folder):
                arguments += ["--ro-bind", folder, folder]
        return [*arguments, "--proc", "/proc", "--dev", "/dev"]


class NativeBox(Box):
    _FILTER: tuple[str, ...] = ("--disable-userns", "--seccomp", "3")

    def __init__(self, backend: Native, spec: BoxSpec, listener: Listener) -> None:
        super().__init__(spec, listener)
        self._backend = backend
        self._cgroup: Cgroup = backend.cgroups.new()
        self._uid = backend.free_uids.pop(0)
        self._launch: asyncio.Future[tuple[int, int, int]] | None = None
        self._process: Child | None = None
        self._outputs: dict[Stream, int] = {}
        self._idle = True

    async def start(self) -> None:
        self._launch = self._loop.run_in_executor(self._backend.launcher, self._spawn)
        try:
            self._adopt(await asyncio.shield(self._launch))
        except OSError as error:
            raise SandboxError(f"cannot start a sandbox: {error}") from error

    def _adopt(self, pipes: tuple[int, int, int]) -> None:
        self._launch = None
        self._input, self._outputs["stdout"], self._outputs["stderr"] = pipes
        for stream, descriptor in self._outputs.items():
            self._loop.add_reader(descriptor, self._read, stream)
        if not self._idle:
            self._cgroup.set_idle(False)

    def raise_priority(self) -> None:
        # Until it has its streams, the launcher may be writing to the cgroup: `_adopt` does this.
        if self._idle and self._outputs:
            self._cgroup.set_idle(False)
        self._idle = False

    def apply_cpu_limit(self) -> None:
        self._cgroup.limit_cpu(self.spec.tier.cpu)

    def read_output(self, is_wanted: bool) -> None:
        for stream, descriptor in self._outputs.items():
            if is_wanted:
                self._loop.add_reader(descriptor, self._read, stream)
            else:
                self._loop.remove_reader(descriptor)

    async def kill_program(self) -> None:
        assert self._process is not None
        self._cgroup.kill(self._process.is_or_started)

    async def kill(self) -> None:
        self._cgroup.kill()

    async def exit_code(self) -> int:
        assert self._process is not None
        return await self._loop.run_in_executor(self._backend.reaper, self._process.wait)

    async def usage(self, seen_inside: Usage | None) -> Usage:
        return Usage(self._cgroup.memory_peak(), self._cgroup.ran_out_of_memory())

    def memory_kills(self, seen_inside: int) -> int:
        return self._cgroup.memory_kills()

    def is_runnable(self) -> bool:
        return self._cgroup.is_runnable()

    async def cpu_seconds(self, seen_inside: Usage | None = None) -> float | None:
        return self._cgroup.cpu_seconds()

    async def destroy(self) -> None:
        if self._launch is not None:
            await asyncio.wait([self._launch])
            if self._launch is not None and self._launch.exception() is None:
                self._adopt(self._launch.result())
        self._end_input()
        for stream in list(self._outputs):
            self._close_output(stream)
        await self._loop.run_in_executor(self._backend.reaper, self._remove)
        self._backend.free_uids.append(self._uid)

    def _remove(self) -> None:
        if self._process is not None:
            if self._idle:
                self._cgroup.set_idle(False)
            self._process.end()
        self._cgroup.remove()

    def _close_input(self, descriptor: int) -> None:
        os.close(descriptor)

    def _close_output(self, stream: Stream) -> None:
        descriptor = self._outputs.pop(stream)
        self._loop.remove_reader(descriptor)
        os.close(descriptor)

    def _read(self, stream: Stream) -> None:
        try:
            data = os.read(self._outputs[stream], 65536)
        except BlockingIOError:
            return
        if not data:
            self._close_output(stream)
        self._listener(stream, data)

    def _spawn(self) -> tuple[int, int, int]:
        self._cgroup.create(self.spec.tier)
        if self._idle:
            self._cgroup.set_idle(True)
        (its_in, our_in), (our_out, its_out), (our_err, its_err) = (
            self._stdin(),
            os.pipe(),
            os.pipe(),
        )
        ours = (our_in, our_out, our_err)
        try:
            for descriptor in ours:
                os.set_blocking(descriptor, False)
                # Opening /dev/stdout checks the pipe's mode, and the box has another uid.
                os.fchmod(descriptor, 0o666)
            self._start_process((its_in, its_out, its_err))
        except OSError:
            for descriptor in ours:
                os.close(descriptor)
            raise
        finally:
            for descriptor in (its_in, its_out, its_err):
                os.close(descriptor)
        return ours

    def _stdin(self) -> tuple[int, int]:
        return os.pipe()

    def _start_process(self, streams: tuple[int, int, int]) -> None:
        joins = "".join(f"echo 0 >{shlex.quote(file)}; " for file in self._cgroup.entrances)
        # Should the whole machine run out of memory, the kernel picks a sandbox, not the server.
        script = f'set -e; cd /; {joins}echo 500 >/proc/self/oom_score_adj; exec "$@" 3<"$0"'
        command = ["/bin/sh", "-c", script, f"{self._backend.runtime}/seccomp.bpf"]
        self._process = Child([*command, *self._command()], [f"PATH={_LAUNCH_PATH}"], streams)

    def _command(self) -> list[str]:
        backend, tier, disk = self._backend, self.spec.tier, self.spec.disk
        uid = self._uid
        mounting: list[str] = []
        arguments = [*backend.bwrap_args, *self._FILTER]
        arguments += ["--size", str(tier.shared_memory), "--tmpfs", "/dev/shm"]
        arguments += ["--remount-ro", "/dev", "--size", str(tier.disk), "--tmpfs", "/tmp"]
        arguments += ["--dir", "/tmp/work/out"]
        for font_list in os.listdir(f"{backend.runtime}/{FONT_CACHE}"):
            arguments += ["--symlink", f"{backend.runtime}/{FONT_CACHE}/{font_list}"]
            arguments += [f"/tmp/home/.cache/matplotlib/{font_list}"]
        if disk is not None and backend.is_root:
            uid = _FIRST_DISK_UID + zlib.crc32(disk.name.encode()) % 2**28
            scratch = f"{backend.runtime}/root/sandbox"
            # A mount namespace of its own takes the mount and its loop device down with it.
            mounting = ["unshare", "--mount", "sh", f"{backend.runtime}/inside/mount-disk.sh"]
            mounting += [str(disk), str(tier.disk_image), str(uid), scratch]
            arguments += [word for it in DISK_FOLDERS for word in ("--bind", scratch, it)]
        elif disk is not None:
            disk.mkdir(exist_ok=True)
            disk.with_suffix(".new").unlink(missing_ok=True)  # A folder cannot use an image.
            mounting = ["prlimit", f"--fsize={tier.lasting_disk}"]
            arguments += [word for it in DISK_FOLDERS for word in ("--bind", str(disk), it)]
        for layer in self.spec.layers:
            source, inside = str(layer.folder), f"/packages/{layer.name}"
            if backend.is_root:  # The box's user cannot see into the data folder.
                mounting += ["unshare", "--mount", "sh", "-c", _BIND_THEN_RUN, source]
                mounting.append(source := f"{backend.runtime}/root{inside}")
            arguments += ["--bind" if layer.is_writable else "--ro-bind", source, inside]
        for name, value in self.spec.environment.items():
            arguments += ["--setenv", name, value]
        # Started as root, bubblewrap would map the box's user to root on the host.
        # This also clears the other groups. setpriv does the same, but takes twice as long.
        dropping = ["unshare", f"--setuid={uid}", f"--setgid={uid}"]
        return [
            *mounting,
            *(dropping if backend.is_root else []),
            *arguments,
            f"{backend.runtime}/bin/init",
            *self.spec.script,
        ]
