"""Finds or fetches the programs that building a runtime needs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from app.sandbox.program import SandboxError

RECIPE = Path(__file__).parent / "recipe"
UV = (sys.executable, "-m", "uv")
Progress = Callable[[str], None]

# The first release that finds ES module syntax in a .js file by itself, and can require() one.
_NODE_IS_RECENT = "const [a, b] = process.versions.node.split('.'); process.exit(+!(a >= 23 || (a == 22 && b >= 12) || (a == 20 && b >= 19)))"  # noqa: E501


def run(*command: object, environment: dict[str, str] | None = None) -> None:
    words = [str(word) for word in command]
    # What is built here must be readable by the sandboxes' users.
    done = subprocess.run(
        words,
        env={**os.environ, "UV_SYSTEM_CERTS": "1", **(environment or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        umask=0o022,
        check=False,
    )
    if done.returncode:
        raise SandboxError(f"`{' '.join(words)}` failed:\n{(done.stdout + done.stderr)[-2000:]}")


def _from_conda_forge(spec: str, folder: Path, program: str, say: Progress) -> Path:
    path = folder / "bin" / program
    if not path.exists():
        say(f"Fetching {spec} from conda-forge, since this system has none")
        script = RECIPE / "conda_forge.py"
        run(*UV, "run", "--no-project", "--with", "py-rattler==0.30.0", script, spec, folder)
    return path


def python(home: Path, say: Progress) -> Path:
    system = Path("/usr/bin/python3.11")
    if system.exists():
        return system
    return _from_conda_forge("python=3.11", home / "conda-python", "python3.11", say)


def node(home: Path, say: Progress) -> Path:
    """A recent Node that has npm beside it, and needs no library that a sandbox lacks."""
    for system in (Path("/usr/bin/node"), Path("/usr/local/bin/node")):
        if (
            system.with_name("npm").exists()
            and system.exists()
            and subprocess.run([system, "-e", _NODE_IS_RECENT], check=False).returncode == 0
        ):
            return system
    return _from_conda_forge("nodejs>=20.19,<23", home / "conda-node", "node", say)


def npm_install(node: Path, folder: Path, *arguments: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    search = {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
    options = ("--prefix", folder, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund")
    run(node.with_name("npm"), "install", *options, *arguments, environment=search)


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
