"""Builds what a sandbox sees: a folder for the native backend, an image for Docker."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import certifi
import docker.errors
import msgspec
from msgspec import Struct

from app.sandbox import toolchain
from app.sandbox.backends.box import UID
from app.sandbox.backends.containers import connect
from app.sandbox.program import SandboxError
from app.sandbox.syscalls import compile_filter
from app.sandbox.toolchain import RECIPE, UV, Progress

INSIDE = Path(__file__).parent / "inside"
FONT_CACHE = "fonts"
LIBRARY_FILES = "library-files"
# Not all of /usr: /usr/local and /usr/src are where a server and its data tend to be put.
SYSTEM_FOLDERS = ("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share")
_FOR_ISOLATION = ["bubblewrap", "libseccomp2", "util-linux", "mount", "e2fsprogs", "netbase"]
_FROM_ETC = (
    *("alternatives", "ld.so.cache", "mime.types", "os-release", "protocols", "services"),
    *("ssl/certs", "ssl/openssl.cnf"),
)
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nsandbox:x:{UID}:{UID}::/tmp/home:/bin/bash\n",
    "group": f"root:x:0:\nsandbox:x:{UID}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_NO_CACHES = shutil.ignore_patterns("__pycache__")


class Packages(Struct, frozen=True, forbid_unknown_fields=True):
    python: list[str]
    npm: list[str]
    debian: list[str]

    @classmethod
    def read(cls, file: Path | None) -> "Packages":
        file = file or RECIPE / "packages.toml"
        try:
            return msgspec.toml.decode(file.read_text("utf-8-sig"), type=cls)
        except (OSError, ValueError, msgspec.MsgspecError) as error:
            raise SandboxError(f"cannot read the package list {file}: {error}") from error

    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


def _version(packages: Packages) -> str:
    """Changes whenever anything that goes into a runtime does."""
    digest = hashlib.sha256(packages.digest().encode())
    sources = [*INSIDE.rglob("*"), *RECIPE.iterdir(), INSIDE.with_name("syscalls.py")]
    for path in sorted(sources):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _has_stamp(stamp: Path, value: str) -> bool:
    return stamp.exists() and stamp.read_text() == value


def folder_is_built(home: Path, packages: Packages) -> bool:
    return _has_stamp(home / "version", _version(packages))


def build_folder(home: Path, packages: Packages, say: Progress, *, for_image: bool = False) -> None:
    """`for_image` keeps the Node of the image's base, even if that is older than 24."""
    toolchain.debian_install([*_FOR_ISOLATION, *packages.debian], say)
    previous = os.umask(0o022)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with (home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder_is_built(home, packages):
                node = toolchain.node(home, say, accept_older=for_image)
                _build_folder(home, packages, node, say)
    finally:
        os.umask(previous)


def _build_folder(home: Path, packages: Packages, node: Path, say: Progress) -> None:
    if not _has_stamp(home / "packages", packages.digest()):
        say("Installing Python libraries")
        toolchain.run(*UV, "venv", "--clear", "-p", toolchain.python(home, say), home / "python")
        options = ("-p", home / "python", "--compile-bytecode", "--link-mode=copy")
        toolchain.run(*UV, "pip", "install", *options, *packages.python)
        say("Installing JavaScript packages")
        toolchain.npm_install(node, home, *packages.npm)
        (home / "packages").write_text(packages.digest())
    say("Laying out the sandbox's root")
    shutil.copytree(INSIDE, home / "inside", ignore=_NO_CACHES, dirs_exist_ok=True)
    toolchain.run("sh", RECIPE / "finish.sh", home, node)
    toolchain.run("chmod", "-R", "a+rX", home / "inside")
    toolchain.run(home / "python/bin/python", "-I", RECIPE / "list_files.py", home / LIBRARY_FILES)
    (home / "seccomp.bpf").write_bytes(compile_filter())
    if not (home / "root").exists():
        _lay_out_root(home)
    (home / "version").write_text(_version(packages))


def _lay_out_root(home: Path) -> None:
    """The read-only root: mount points, links, and an /etc that says nothing about the host."""
    root = Path(tempfile.mkdtemp(dir=home))
    for folder in (*SYSTEM_FOLDERS, home, "/proc", "/dev", "/tmp", "/sandbox", "/etc/ssl"):
        (root / Path(folder).relative_to("/")).mkdir(parents=True, exist_ok=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "node_modules").symlink_to(home / "node_modules")
    for name, text in _ETC.items():
        (root / "etc" / name).write_text(text)
    for name in _FROM_ETC:
        source = Path("/etc", name)
        if source.is_dir():
            shutil.copytree(source, root / "etc" / name, symlinks=True)
        elif source.exists():
            shutil.copy(source, root / "etc" / name)
    root.chmod(0o755)
    root.rename(home / "root")


def image_name(packages: Packages) -> str:
    return f"tollbox-sandbox:{_version(packages)}"


def image_is_built(packages: Packages) -> bool:
    with closing(connect()) as client:
        return bool(client.images.list(image_name(packages)))


def build_image(home: Path, packages: Packages, base: str, say: Progress) -> None:
    if image_is_built(packages):
        return
    with closing(connect()) as client, tempfile.TemporaryDirectory() as folder:
        context = Path(folder)
        cpu = {"amd64": "x64"}.get(architecture := client.version()["Arch"], architecture)
        say("Fetching JavaScript packages")
        node = toolchain.node(home, say, accept_older=True)  # It only runs npm.
        toolchain.npm_install(node, context, "--os=linux", f"--cpu={cpu}", *packages.npm)
        shutil.copytree(INSIDE, context / "inside", ignore=_NO_CACHES)
        for name in ("Dockerfile", "finish.sh"):
            shutil.copy(RECIPE / name, context)
        (context / "requirements.txt").write_text("\n".join(packages.python))
        # Behind a proxy that inspects TLS, the build must trust what this machine trusts.
        shutil.copy(os.environ.get("SSL_CERT_FILE", certifi.where()), context / "authorities.pem")
        toolchain.run("chmod", "-R", "a+rX", context)
        say(f"Building the sandbox image on {base}; the first time takes a few minutes")
        try:
            client.images.build(
                path=folder,
                tag=image_name(packages),
                buildargs={"BASE": base, "DEBIAN_PACKAGES": " ".join(packages.debian)},
                network_mode="host",
                forcerm=True,
            )
        except docker.errors.BuildError as error:
            printed = "".join(str(line.get("stream", "")) for line in error.build_log)
            raise SandboxError(f"the image did not build: {error}\n{printed[-2000:]}") from error
        except docker.errors.APIError as error:
            raise SandboxError(f"the image did not build: {error}") from error
