"""A cgroup per sandbox, on cgroup v1 or v2, always below this process's own."""

import errno
import itertools
import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from app.sandbox.backends.owner import OWNER, is_gone
from app.sandbox.program import SandboxError
from app.sandbox.tiers import Tier

_PROC = Path("/proc/self")
_CONTROLLERS = ("cpu", "memory", "pids")
_LEAF = "tollbox-server"
_PERIOD = 100_000
_numbers = itertools.count()


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _read(path: str) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 65536).decode()
    finally:
        os.close(descriptor)


def _unescape(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))


def _mounted_at(controller: str, cgroup: Path) -> Path:
    """The folder of `cgroup` in a v1 controller's hierarchy or, for "", in that of v2."""
    # Last first, since a later mount may hide an earlier one.
    for line in reversed(os.fsdecode((_PROC / "mountinfo").read_bytes()).split("\n")[:-1]):
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and controller in options) if controller else kind == "cgroup2":
            # A container's mount shows only a part of the hierarchy, from `root` down.
            root, mount_point = map(_unescape, fields[3:5])
            if cgroup.is_relative_to(root):
                folder = mount_point / cgroup.relative_to(root)
                if ".." not in folder.parts and (folder / "cgroup.procs").exists():
                    return folder
    raise SandboxError(f"no mount shows this process's {controller or 'v2'} cgroup, {cgroup}")


def _own_folders() -> dict[str, Path]:
    """This process's cgroup, by controller. Raises SandboxError."""
    own: dict[str, Path] = {}
    for line in os.fsdecode((_PROC / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), Path(path))
    if "" in own and own.keys().isdisjoint(_CONTROLLERS):
        folder = _mounted_at("", own[""])
        return dict.fromkeys(_CONTROLLERS, folder.parent if folder.name == _LEAF else folder)
    if missing := [name for name in _CONTROLLERS if name not in own]:
        raise SandboxError(f"the cgroup v1 controllers {', '.join(missing)} are not mounted")
    folders = {name: _mounted_at(name, own[name]) for name in _CONTROLLERS}
    with suppress(KeyError, SandboxError):  # It only counts CPU time, so it is optional.
        if os.access(counter := _mounted_at("cpuacct", own["cpuacct"]), os.W_OK):
            folders["cpuacct"] = counter
    return folders


def _is_v2(parents: dict[str, Path]) -> bool:
    return os.path.exists(f"{parents['cpu']}/cgroup.controllers")


def memory_ceiling() -> int | None:
    """The tightest memory limit on this process's cgroup and its ancestors."""
    limits = []
    with suppress(OSError, SandboxError):
        folder = _own_folders()["memory"]
        for ancestor in (folder, *folder.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(int((ancestor / name).read_text()))
    return min(limits, default=None)


def mount_problem() -> str | None:
    """Why this process's cgroups cannot be found, or None if they can."""
    try:
        _own_folders()
    except (OSError, SandboxError) as error:
        return str(error)
    return None


def is_delegated() -> bool:
    try:
        return all(os.access(folder, os.W_OK) for folder in _own_folders().values())
    except (OSError, SandboxError):
        return False


class Cgroup:
    def __init__(self, parents: dict[str, Path], name: str) -> None:
        self._cpu, self._memory, self._pids = (f"{parents[c]}/{name}" for c in _CONTROLLERS)
        self._counter = f"{parents.get('cpuacct', parents['cpu'])}/{name}"
        self._folders = list(dict.fromkeys((self._cpu, self._memory, self._pids, self._counter)))
        self._v2 = _is_v2(parents)

    @property
    def entrances(self) -> list[str]:
        """The files to which a process writes 0 to join. v1's `tasks` skips a global lock."""
        return [f"{f}/cgroup.procs" if self._v2 else f"{f}/tasks" for f in self._folders]

    def create(self, tier: Tier) -> None:
        for folder in self._folders:
            os.mkdir(folder)
        _write(f"{self._pids}/pids.max", tier.processes)
        if self._v2:
            _write(f"{self._memory}/memory.max", tier.memory)
            with suppress(FileNotFoundError):
                _write(f"{self._memory}/memory.swap.max", 0)
        else:
            _write(f"{self._memory}/memory.limit_in_bytes", tier.memory)
            _write(f"{self._memory}/memory.swappiness", 0)

    def set_idle(self, idle: bool) -> None:
        # Kernels before 5.15 have no idle class; there, refilling competes with paid work.
        with suppress(FileNotFoundError):
            _write(f"{self._cpu}/cpu.idle", int(idle))
        if not idle:
            # A quarter of the usual weight, so that busy sandboxes leave the server its turn.
            name, weight = ("cpu.weight", 25) if self._v2 else ("cpu.shares", 256)
            with suppress(FileNotFoundError):
                _write(f"{self._cpu}/{name}", weight)

    def limit_cpu(self, cores: float) -> None:
        quota = int(cores * _PERIOD)
        if self._v2:
            _write(f"{self._cpu}/cpu.max", f"{quota} {_PERIOD}")
            return
        try:
            _write(f"{self._cpu}/cpu.cfs_quota_us", quota)
        except OSError as error:
            # v1 refuses a quota above an ancestor's, which then is the tighter limit anyway.
            if error.errno != errno.EINVAL:
                raise

    def memory_peak(self) -> int | None:
        name = "memory.peak" if self._v2 else "memory.max_usage_in_bytes"
        try:
            return int(_read(f"{self._memory}/{name}"))
        except FileNotFoundError:
            return None

    def cpu_seconds(self) -> float | None:
        if self._v2:
            return int(_read(f"{self._cpu}/cpu.stat").split()[1]) / 1e6
        try:
            return int(_read(f"{self._counter}/cpuacct.usage")) / 1e9
        except FileNotFoundError:
            return None

    def is_runnable(self) -> bool:
        for thread in _read(f"{self._pids}/{'cgroup.threads' if self._v2 else 'tasks'}").split():
            with suppress(OSError), open(f"/proc/{thread}/task/{thread}/stat", "rb", 0) as facts:
                if facts.read().rpartition(b") ")[2].startswith(b"R"):
                    return True
        return False

    def ran_out_of_memory(self) -> bool:
        return self.memory_kills() > 0

    def memory_kills(self) -> int:
        name = "memory.events" if self._v2 else "memory.oom_control"
        return sum(map(int, re.findall(r"^oom_kill (\d+)", _read(f"{self._memory}/{name}"), re.M)))

    def kill(self, is_spared: Callable[[int], bool] = lambda _: False) -> None:
        with suppress(FileNotFoundError):
            for pid in map(int, _read(f"{self._pids}/cgroup.procs").split()):
                with suppress(ProcessLookupError, FileNotFoundError):
                    if not is_spared(pid):
                        os.kill(pid, signal.SIGKILL)

    def remove(self) -> None:
        """Kills what is left inside, and blocks until the cgroup is gone."""
        deadline = time.monotonic() + 60
        for folder in self._folders:
            while True:
                try:
                    with suppress(FileNotFoundError):
                        os.rmdir(folder)
                    break
                except OSError as error:
                    if error.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise
                self.set_idle(False)
                self.kill()
                time.sleep(0.002)


class Cgroups:
    """Sandboxes are siblings of the server, so that an idle one yields the CPU to it too."""

    def __init__(self) -> None:
        self._parents = _own_folders()
        if _is_v2(self._parents):
            self._enable_controllers(self._parents["cpu"])
        found = {path.name for parent in self._parents.values() for path in parent.iterdir()}
        for name in found:
            left = re.fullmatch(r"tollbox-(\d+\.\w+)-\d+", name)
            if left and is_gone(left[1]):
                Cgroup(self._parents, name).remove()

    def new(self) -> Cgroup:
        return Cgroup(self._parents, f"tollbox-{OWNER}-{next(_numbers)}")

    @staticmethod
    def _enable_controllers(parent: Path) -> None:
        available = (parent / "cgroup.controllers").read_text().split()
        if missing := [name for name in _CONTROLLERS if name not in available]:
            raise SandboxError(f"the cgroup controllers {', '.join(missing)} are not delegated")
        # On v2 only the true root, which has no cgroup.type, may hold processes and controllers.
        if (parent / "cgroup.type").exists():
            (parent / _LEAF).mkdir(exist_ok=True)
            for pid in (parent / "cgroup.procs").read_text().split():
                with suppress(ProcessLookupError):
                    _write(f"{parent}/{_LEAF}/cgroup.procs", pid)
        _write(f"{parent}/cgroup.subtree_control", " ".join(f"+{name}" for name in _CONTROLLERS))
