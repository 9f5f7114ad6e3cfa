"""Picks the backend that can isolate code here, and says why, or what to fix."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from app.sandbox import runtime
from app.sandbox.backends.box import Backend
from app.sandbox.backends.cgroups import is_delegated, mount_problem
from app.sandbox.backends.containers import Docker, connect
from app.sandbox.backends.native import Native
from app.sandbox.packages import Packages
from app.sandbox.program import SandboxError
from app.sandbox.root import SYSTEM_FOLDERS
from app.sandbox.toolchain import Progress

_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def _native_obstacle(*, for_strangers: bool) -> str | None:
    if sys.platform != "linux":
        return "the native backend needs Linux"
    if _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1":
        return (
            "AppArmor restricts the user namespaces that the native backend needs "
            "(sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0)"
        )
    if problem := mount_problem():
        return f"the native backend needs cgroups, but {problem}"
    if os.geteuid() == 0:
        writable = "run the container with --privileged"
        return None if is_delegated() else f"the native backend cannot write cgroups ({writable})"
    if for_strangers:
        return "serving with the native backend needs root, to give each sandbox its own user"
    if not is_delegated():
        return (
            "the native backend needs root or a delegated cgroup "
            "(systemd-run --user --scope -p Delegate=yes tollbox ...)"
        )
    if not shutil.which("bwrap"):
        return "the native backend needs bubblewrap (sudo apt-get install bubblewrap)"
    return None


def choose(wanted: str, *, for_strangers: bool) -> tuple[str, str]:
    """The backend's name and the reason for it. Raises SandboxError if there is none."""
    obstacle = _native_obstacle(for_strangers=for_strangers)
    if wanted != "docker" and obstacle is None:
        return "native", "this machine allows bubblewrap and cgroups"
    if wanted == "native":
        raise SandboxError(f"code cannot be isolated: {obstacle}")
    reason = "TOLLBOX_BACKEND asks for it" if wanted == "docker" else str(obstacle)
    try:
        connect().close()
    except SandboxError as error:
        raise SandboxError(f"code cannot be isolated: {reason}, and {error}") from error
    return "docker", reason


class Isolation(Struct, frozen=True):
    """A backend, and the runtime that its sandboxes see."""

    backend: str
    reason: str
    home: Path
    packages: Packages
    base_image: str
    oci_runtime: str | None

    def __post_init__(self) -> None:
        if self.backend == "native" and self.home.is_relative_to("/tmp"):
            raise SandboxError(
                "each sandbox has a /tmp of its own, which would hide the runtime: "
                "set TOLLBOX_RUNTIME_DIR to a folder elsewhere"
            )

    def shows(self, path: Path) -> bool:
        """Whether programs can see this path of the host."""
        folders = (Path(each).resolve() for each in (*SYSTEM_FOLDERS, self.home))
        return self.backend == "native" and any(map(path.resolve().is_relative_to, folders))

    def build(self, say: Progress) -> None:
        if self.backend == "docker":
            runtime.build_image(self.home, self.packages, self.base_image, say)
        elif not runtime.folder_is_built(self.home, self.packages):
            runtime.build_folder(self.home, self.packages, say)

    @contextmanager
    def open(self) -> Iterator[Backend]:
        backend: Backend
        if self.backend == "docker" and runtime.image_is_built(self.packages):
            backend = Docker(
                runtime.image_name(self.packages), self.oci_runtime, self.packages.languages
            )
        elif self.backend == "native" and runtime.folder_is_built(self.home, self.packages):
            backend = Native(self.home, self.packages.languages)
        else:
            raise SandboxError("the sandbox runtime is missing or outdated: run `tollbox setup`")
        with closing(backend):
            yield backend
