"""The native backend's read-only root: mount points, links, and an /etc with no host's secret."""

import hashlib
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from app.sandbox import toolchain
from app.sandbox.backends.box import DISK_FOLDERS, UID
from app.sandbox.program import LAYERS

# Not all of /usr: /usr/local and /usr/src are where a server and its data tend to be put.
SYSTEM_FOLDERS = (
    *("/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share"),
    "/usr/sbin",  # Some programs in /usr/bin, such as Graphviz's, are links to it.
)
_FROM_ETC = (
    *("alternatives", "fonts/conf.d", "ld.so.cache", "mime.types", "os-release", "protocols"),
    *("services", "ssl/certs", "ssl/openssl.cnf"),
)
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nsandbox:x:{UID}:{UID}::/tmp/home:/bin/bash\n",
    "group": f"root:x:0:\nsandbox:x:{UID}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_UCF_HASHES = Path("/var/lib/ucf/hashfile")


def _settings() -> dict[Path, bool]:
    """The files in /etc that come from a Debian package and that anyone may read, each with
    whether it is still as it was shipped. One that has been edited may hold a secret."""
    if not shutil.which("dpkg-query"):
        return {}
    listed = subprocess.check_output(["dpkg-query", "--show", "--showformat=${Conffiles}\n"])
    hashes = dict(re.findall(r"^ (/etc/\S+) (\w{32})$", listed.decode(), re.M))
    with suppress(OSError):
        managed = re.findall(r"^(\w{32}) +(/etc/\S+)$", _UCF_HASHES.read_text(), re.M)
        hashes |= {path: md5 for md5, path in managed}
    found = {}
    for name, md5 in hashes.items():
        with suppress(OSError):
            path = Path(name)
            if all(each.stat().st_mode & stat.S_IROTH for each in (path, *path.parents)):
                found[path] = (
                    hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == md5
                )
    return found


def _copy_originals(edited: list[Path], packages: Sequence[str], root: Path) -> None:
    """Of those that `packages` or their dependencies own, from the packages' archives."""

    def printed(*command: str | Path, cwd: str = "/") -> str:
        return subprocess.run(command, capture_output=True, text=True, check=False, cwd=cwd).stdout

    needed = printed("apt-cache", "depends", "--recurse", "--installed", "--important", *packages)
    owners = re.findall(r"^([^:\s]+)\S*: /(.+)$", printed("dpkg-query", "--search", *edited), re.M)
    for package, path in owners:
        if package in needed.splitlines():
            with tempfile.TemporaryDirectory() as folder:
                printed(
                    "sh", "-c", 'apt-get download "$0" && dpkg -x ./*.deb .', package, cwd=folder
                )
                printed("cp", "--parents", path, root, cwd=folder)


def lay_out(home: Path, packages: Sequence[str]) -> None:
    """In place, since a running server's sandboxes have the folder mounted."""
    root = home / "root"
    own = (
        "/proc",
        "/dev",
        "/tmp",
        *DISK_FOLDERS,
        "/mnt",
        "/etc",
        *(f"/packages/{it}" for it in LAYERS),
    )
    for folder in (*SYSTEM_FOLDERS, str(home), *own):
        (root / Path(folder).relative_to("/")).mkdir(parents=True, exist_ok=True)
    links = {name: f"usr/{name}" for name in ("bin", "lib", "lib64")}
    links |= {"node_modules": f"{home}/node_modules", "mnt/data": "/tmp/work"}
    for name, target in links.items():
        with suppress(FileExistsError):
            (root / name).symlink_to(target)
    named = [path for name in _FROM_ETC if (path := Path("/etc", name)).exists()]
    copy = ("cp", "--recursive", "--parents", "--remove-destination", "--target-directory", root)
    settings = _settings()
    toolchain.run(*copy, "-H", *{*filter(settings.get, settings), *named})
    if edited := [
        path for path, is_shipped in settings.items() if not (is_shipped or path in named)
    ]:
        _copy_originals(edited, packages, root)
    for name, text in _ETC.items():
        (root / "etc" / name).write_text(text)
