"""Makes pip, npm and `sync` behave as on a user's own machine, though the runtime is read-only."""

import os
import pkgutil
import shutil
import sys
from pathlib import Path

_HOME = Path("/tmp/home")
_WRAPPERS = _HOME / ".bin"
_LOCAL = "/sandbox/.local"


def _install(source: str, target: Path, first_line: str = "") -> None:
    target.parent.mkdir(exist_ok=True)
    target.write_bytes(first_line.encode() + (pkgutil.get_data(__package__, source) or b""))
    target.chmod(0o755)


def _prepare_python() -> None:
    real, hook = Path(sys.executable).parent, _HOME / ".python"
    _install("python_site.py", hook / "sitecustomize.py", f"_RUNTIME = {str(real.parent)!r}\n")
    _install("python.sh", _WRAPPERS / ".python", f"#!/bin/sh\nreal='{real}' hook='{hook}'\n")
    for command in real.iterdir():
        if os.access(command, os.X_OK):
            (_WRAPPERS / command.name).symlink_to(".python")
    os.environ["PYTHONPATH"] = str(hook)


def _prepare_npm() -> None:
    if real := shutil.which("npm"):
        _install("npm.sh", _WRAPPERS / "npm")
        (_WRAPPERS / ".npm").symlink_to(real)
    # As variables, these would outrank the user's own .npmrc.
    (defaults := _HOME / ".npmrc").write_text(f"prefix={_LOCAL}\ncache={_HOME}/.cache/npm\n")
    os.environ["NPM_CONFIG_GLOBALCONFIG"] = str(defaults)


def prepare() -> None:
    """Sets the variables that every program inherits."""
    _prepare_python()
    _prepare_npm()
    _install("sync.py", _WRAPPERS / "sync", f"#!{sys.executable} -IS\n")
    os.environ["PATH"] = f"{_LOCAL}/bin:{_WRAPPERS}:{os.environ['PATH']}"
