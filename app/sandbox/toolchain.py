"""Finds or fetches the programs that building a runtime needs."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from app.sandbox.program import SandboxError

RECIPE = Path(__file__).parent / "recipe"
UV = (sys.executable, "-m", "uv")
WITH_RATTLER = ("run", "--no-project", "--with", "py-rattler==0.30.0")
# A C compiler for any target, from any host, that needs no root.
_ZIG = ("run", "--no-project", "--with", "ziglang==0.17.0", "python", "-m", "ziglang")
Progress = Callable[[str], None]

_NODE_MAJOR = 24
# The first releases that find ES module syntax in a .js file by themselves, and can require() one.
_OLDEST_NODES = {20: 19, 22: 12, 23: 0}
_SYSTEM_NODES = (Path("/usr/bin/node"), Path("/usr/local/bin/node"))


def run(*command: object, environment: dict[str, str] | None = None, stdin: str = "") -> None:
    words = [str(word) for word in command]
    # What is built here must be readable by the sandboxes' users.
    done = subprocess.run(
        words,
        env={**os.environ, "UV_SYSTEM_CERTS": "1", **(environment or {})},
        input=stdin,
        capture_output=True,
        text=True,
        umask=0o022,
        check=False,
    )
    if done.returncode:
        raise SandboxError(
            f"`{' '.join(words)[:500]}` failed:\n{(done.stdout + done.stderr)[-2000:]}"
        )


def _from_conda_forge(spec: str, folder: Path, program: str, say: Progress) -> Path:
    path = folder / "bin" / program
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        say(f"Fetching {spec} from conda-forge, since this system lacks it")
        try:
            with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
                run(*UV, *WITH_RATTLER, RECIPE / "conda_forge.py", folder, cache, spec)
        except SandboxError:
            shutil.rmtree(folder, ignore_errors=True)  # Half of it would later pass for the whole.
            raise
    return path


def python(home: Path, say: Progress) -> Path:
    system = Path("/usr/bin/python3.11")
    if system.exists():
        return system
    return _from_conda_forge("python=3.11", home / "conda-python", "python3.11", say)


def _system_node() -> tuple[int, Path] | None:
    """The major version and path of the newest usable Node that has npm beside it."""
    usable = []
    for path in _SYSTEM_NODES:
        if path.exists() and path.with_name("npm").exists():
            printed = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
            if found := re.match(rb"v(\d+)\.(\d+)", printed):
                major, minor = map(int, found.groups())
                if major >= _NODE_MAJOR or minor >= _OLDEST_NODES.get(major, math.inf):
                    usable.append((major, path))
    return max(usable, default=None)


def node(home: Path, say: Progress, *, accept_older: bool = False) -> Path:
    """Node 24 or later, fetched if the system's is older. With `accept_older`, the system's 20.19
    or later serves."""
    major, system = _system_node() or (0, None)
    if system and (accept_older or major >= _NODE_MAJOR):
        return system
    folder = home / f"conda-node-{_NODE_MAJOR}"
    return _from_conda_forge(f"nodejs={_NODE_MAJOR}", folder, "node", say)


def npm_install(node: Path, folder: Path, *arguments: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    search = {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    options = ("--prefix", folder, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund")
    run(node.with_name("npm"), "install", *options, *arguments, environment=search)


def compile_library(source: Path, cpu: str) -> None:
    """Makes a .so beside `source`, for Linux on `cpu` as `uname -m` names it."""
    target = ("-target", f"{cpu}-linux-gnu.2.28")
    run(*UV, *_ZIG, "cc", *target, "-shared", "-O2", "-s", "-o", source.with_suffix(".so"), source)


def debian_install(packages: list[str], say: Progress) -> None:
    """Installs what is missing if it may, and otherwise says what is missing."""
    if not shutil.which("dpkg-query"):
        say(f"This is not Debian: see to it that these are installed: {' '.join(packages)}")
        return
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n", *packages]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout.splitlines()
    missing = [package for package in packages if f"{package} installed" not in listed]
    if missing and os.geteuid() != 0:
        say(f"Sandboxes will lack these until you run: sudo apt-get install {' '.join(missing)}")
    elif missing:
        say(f"Installing {' '.join(missing)}")
        run("apt-get", "update")
        quiet = {"DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", "-y", "--no-install-recommends", *missing, environment=quiet)
