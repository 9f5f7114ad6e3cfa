"""Makes pip, npm and `sync` behave as on a user's own machine, though the runtime is read-only."""

import os
import pkgutil
import sys
from pathlib import Path

from app.packages.guest import relay

_HOME = Path("/tmp/home")
_WRAPPERS = _HOME / ".bin"
_LOCAL = "/sandbox/.local"


def _install(source: str, target: Path, first_line: str = "") -> None:
    target.parent.mkdir(exist_ok=True)
    target.write_bytes(first_line.encode() + (pkgutil.get_data(__package__, source) or b""))
    target.chmod(0o755)


def _prepare_python() -> None:
    real, hook = Path(sys.executable).parent, _HOME / ".python"
    _install("python_site.py", hook / "sitecustomize.py")
    _install("python.sh", _WRAPPERS / ".python", f"#!/bin/sh\nreal='{real}' hook='{hook}'\n")
    for command in real.iterdir():
        if command.name.startswith("python"):
            (_WRAPPERS / command.name).symlink_to(".python")
    os.environ["PYTHONPATH"] = str(hook)


def _prepare_installers() -> None:
    """In the files that rank lowest, so that the user's own settings win."""
    registries, settings = os.environ.pop("BOX_REGISTRIES").split(), _HOME / ".settings"
    npm = {"prefix": _LOCAL, "cache": f"{_HOME}/.cache/npm"}
    npm |= relay.NPM_SETTINGS if "npm" in registries else {}
    files = {"npm/npmrc": "".join(f"{name}={value}\n" for name, value in npm.items())}
    if "pypi" in registries:
        files["pip/pip.conf"] = f"[global]\nindex-url = {relay.PYPI_URL}\n"
        files["uv/uv.toml"] = f'index-url = "{relay.PYPI_URL}"\n'
    for name, text in files.items():
        (settings / name).parent.mkdir(parents=True)
        (settings / name).write_text(text)
    os.environ["XDG_CONFIG_DIRS"] = str(settings)
    os.environ["NPM_CONFIG_GLOBALCONFIG"] = str(settings / "npm/npmrc")


def prepare() -> None:
    """Sets the variables that every program inherits."""
    _prepare_python()
    _prepare_installers()
    _install("sync.py", _WRAPPERS / "sync", f"#!{sys.executable} -IS\n")
    os.environ["PATH"] = f"{_LOCAL}/bin:{_WRAPPERS}:{os.environ['PATH']}"
