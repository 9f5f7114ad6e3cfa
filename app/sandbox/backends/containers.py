"""The Docker backend: one container per box, attached through the engine's socket."""

import asyncio
import os
import socket
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.models.containers import Container
from docker.types import LogConfig, Mount, Ulimit

from app.sandbox.backends.box import DISK_FOLDERS, UID, Box, BoxSpec, Listener, Usage
from app.sandbox.backends.owner import OWNER, is_gone
from app.sandbox.languages import Languages
from app.sandbox.program import SandboxError
from app.sandbox.syscalls import docker_profile

T = TypeVar("T")
_FRAME = struct.Struct(">BxxxI")
# The engine starts a command with several threads of its own, which count as processes.
_PROCESSES_TO_STOP = 16
_HOST = {"tollbox.host": socket.gethostname()}
_LABELS = {**_HOST, "tollbox.owner": OWNER}


def connect() -> docker.DockerClient:
    try:
        return docker.from_env(max_pool_size=32)
    except DockerException as error:
        raise SandboxError(
            "no Docker engine answers; start one, or set DOCKER_HOST to its socket"
        ) from error


class Docker:
    name = "docker"
    runtime = "/opt/tollbox"
    prewarms = False

    def __init__(self, image: str, oci_runtime: str | None, languages: Languages) -> None:
        self.client = connect()
        self.image, self.languages = image, languages
        self.oci_runtime = oci_runtime
        self.is_gvisor = "runsc" in (oci_runtime or "")
        self.protects_first_process = not self.is_gvisor
        self.threads = ThreadPoolExecutor(32, "docker")
        here: dict[str, str | list[str] | bool] = {"label": [f"{k}={v}" for k, v in _HOST.items()]}
        for container in self.client.containers.list(all=True, filters=here, ignore_removed=True):
            if is_gone(container.labels["tollbox.owner"]):
                with suppress(APIError):
                    container.remove(force=True)
        for volume in self.client.volumes.list(filters=here):
            if is_gone(volume.attrs["Labels"]["tollbox.owner"]):
                with suppress(APIError):
                    volume.remove()

    def box(self, spec: BoxSpec, listener: Listener) -> Box:
        return DockerBox(self, spec, listener)

    def close(self) -> None:
        self.threads.shutdown()
        self.client.close()


class DockerBox(Box):
    def __init__(self, backend: Docker, spec: BoxSpec, listener: Listener) -> None:
        super().__init__(spec, listener)
        self._backend = backend
        self._launch: asyncio.Future[None] | None = None
        self._container: Container | None = None
        self._volume: str | None = None
        self._socket: socket.socket | None = None
        self._received = bytearray()

    async def _call(self, request: Callable[[], T]) -> T:
        try:
            return await self._loop.run_in_executor(self._backend.threads, request)
        except (DockerException, OSError) as error:
            raise SandboxError(f"the Docker engine failed: {error}") from error

    async def start(self) -> None:
        self._launch = asyncio.ensure_future(self._call(self._spawn))
        await asyncio.shield(self._launch)
        assert self._socket is not None
        self._input = self._socket.fileno()
        self._loop.add_reader(self._input, self._read)

    def raise_priority(self) -> None:
        """A container has its priority from the start."""

    def apply_cpu_limit(self) -> None:
        """A container has its quota from the start."""

    def read_output(self, is_wanted: bool) -> None:
        assert self._socket is not None
        if is_wanted:
            self._loop.add_reader(self._socket.fileno(), self._read)
        else:
            self._loop.remove_reader(self._socket.fileno())

    async def kill_program(self) -> None:
        def kill() -> None:
            assert self._container is not None
            if not self._backend.is_gvisor:
                # It may have used up its processes. The SDK's `update` lacks this field.
                room = {"PidsLimit": self.spec.tier.processes + _PROCESSES_TO_STOP}
                api = self._backend.client.api
                api.post(self._url("update"), json=room, timeout=api.timeout)
            with suppress(APIError):  # It has stopped, or has taken that room too.
                self._container.exec_run(["/bin/sh", "-c", "kill -s KILL -- -1"], detach=True)

        await self._call(kill)

    async def kill(self) -> None:
        def kill() -> None:
            assert self._container is not None
            with suppress(APIError):  # It has already stopped.
                self._container.kill()

        await self._call(kill)

    async def exit_code(self) -> int:
        assert self._container is not None
        return int((await self._call(self._container.wait))["StatusCode"])

    async def usage(self, seen_inside: Usage | None) -> Usage:
        if seen_inside and seen_inside.memory_peak is not None and not self._backend.is_gvisor:
            return seen_inside
        assert self._container is not None
        await self._call(self._container.reload)
        return Usage(None, bool(self._container.attrs["State"]["OOMKilled"]))

    async def cpu_seconds(self, seen_inside: Usage | None = None) -> float | None:
        if self._backend.is_gvisor:
            return None
        if seen_inside:  # The container may have stopped, and the engine then has no figure.
            return seen_inside.cpu_seconds

        def read() -> float | None:
            assert self._container is not None
            stats = self._backend.client.api.stats(
                str(self._container.id), stream=False, one_shot=True
            )
            return (
                stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0) / 1e9 or None
            )

        return await self._call(read)

    async def destroy(self) -> None:
        if self._launch is not None:
            await asyncio.gather(self._launch, return_exceptions=True)
        self._end_input()
        if self._socket is not None:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        await self._call(self._remove)

    def _remove(self) -> None:
        with suppress(NotFound):
            if self._container is not None:
                self._container.remove(force=True)
            if self._volume is not None:
                self._backend.client.api.remove_volume(self._volume)

    def _close_input(self, descriptor: int) -> None:
        assert self._socket is not None
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def _read(self) -> None:
        assert self._socket is not None
        try:
            data = self._socket.recv(262144)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._socket.fileno())
            self._listener("stdout", b"")
            self._listener("stderr", b"")
        self._received += data
        while len(self._received) >= _FRAME.size:
            kind, size = _FRAME.unpack_from(self._received)
            end = _FRAME.size + size
            if len(self._received) < end:
                break
            chunk = bytes(self._received[_FRAME.size : end])
            del self._received[:end]
            if chunk:
                self._listener("stdout" if kind == 1 else "stderr", chunk)

    def _spawn(self) -> None:
        disk = self.spec.disk
        if disk is None:
            self._start_container()
            return
        size = str(self.spec.tier.disk_image)
        device = self._as_root(disk.parent, "attach-disk.sh", f"/disks/{disk.name}", size)
        try:
            options = {"type": "ext4", "device": device, "o": "nosuid,nodev,noinit_itable"}
            volume = self._backend.client.volumes.create(driver_opts=options, labels=_LABELS)
            self._volume = volume.name
            self._start_container()
        finally:
            # A device in use is detached by the kernel as soon as it is unmounted.
            self._as_root(disk.parent, "detach-disk.sh", device)

    def _as_root(self, disks: Path, script: str, *arguments: str) -> str:
        """Runs one of our scripts, never a caller's, with the right to set up loop devices."""
        helper = self._backend.client.containers.create(
            self._backend.image,
            ["sh", f"{Docker.runtime}/inside/{script}", *arguments],
            user="0",
            cap_add=["SYS_ADMIN"],
            device_cgroup_rules=["c 10:237 rw", "b 7:* rw"],  # loop-control, and loop devices
            network_mode="none",
            volumes=[f"{disks}:/disks", "/dev:/dev"],
            labels=_LABELS,
        )
        try:
            helper.start()
            if helper.wait()["StatusCode"]:
                raise DockerException(helper.logs().decode(errors="replace"))
            return helper.logs(stderr=False).decode().strip()
        finally:
            helper.remove(force=True)

    def _start_container(self) -> None:
        backend, tier = self._backend, self.spec.tier
        writable = "rw,exec,nosuid,nodev,mode=1777"
        # gVisor cannot start a binary that it may not read, so there a program can read its init.
        init = "sh" if backend.is_gvisor else f"{backend.runtime}/bin/init"
        self._container = backend.client.containers.create(
            backend.image,
            ["sh", f"{backend.runtime}/inside/enter.sh", init, *self.spec.script],
            environment=self.spec.environment,
            user=f"{UID}:{UID}",
            hostname="sandbox",
            stdin_open=True,
            labels=_LABELS,
            runtime=backend.oci_runtime,
            network_mode="none",
            extra_hosts={"sandbox": "127.0.0.1"},
            read_only=True,
            tmpfs={"/tmp": f"{writable},size={tier.disk}"},
            volumes=[f"{self._volume}:{it}:nocopy" for it in DISK_FOLDERS if self._volume],
            mounts=[
                Mount(f"/packages/{it.name}", str(it.folder), "bind", read_only=not it.is_writable)
                for it in self.spec.layers
            ],
            shm_size=tier.shared_memory,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges", f"seccomp={docker_profile()}"],
            mem_limit=tier.memory,
            memswap_limit=tier.memory,
            cpu_period=100_000,
            cpu_quota=int(tier.cpu * 100_000),
            oom_score_adj=500,
            **self._process_limit(),
            log_config=LogConfig(type="none"),
        )
        # The SDK's attach_socket gives no way to close the connection that it keeps.
        api, streams = backend.client.api, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        upgrade = {"Connection": "Upgrade", "Upgrade": "tcp"}
        with api.post(
            self._url("attach"), params=streams, headers=upgrade, stream=True
        ) as attached:
            attached.raise_for_status()
            self._socket = socket.socket(fileno=os.dup(attached.raw.fileno()))
        self._socket.setblocking(False)
        self._container.start()

    def _url(self, action: str) -> str:
        assert self._container is not None
        api = self._backend.client.api
        return f"{api.base_url}/v{api.api_version}/containers/{self._container.id}/{action}"

    def _process_limit(self) -> dict[str, Any]:
        processes = self.spec.tier.processes
        if not self._backend.is_gvisor:
            return {"pids_limit": processes}
        # The host counts gVisor's own threads too. Only newer releases count the program's.
        nproc = Ulimit(name="nproc", soft=processes, hard=processes)
        return {"pids_limit": 8 * processes, "ulimits": [nproc]}
