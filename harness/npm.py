"""The npm packages of npm_clients/package.json. A large download: mark their users `slow`."""

import fcntl
from pathlib import Path

from app.sandbox import toolchain
from app.settings import read_settings

CLIENTS = Path(__file__).with_name("npm_clients")


def node() -> Path:
    return toolchain.node(read_settings().runtime_dir, print)


def node_modules() -> Path:
    """Installs once. A script finds the packages if it lies beside this folder or a link to it."""
    folder, manifest = CLIENTS / "node_modules", CLIENTS / "package.json"
    stamp = folder / ".installed"
    with manifest.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted = lock.read()
        if not stamp.exists() or stamp.read_text() != wanted:
            toolchain.npm_install(node(), CLIENTS)
            stamp.write_text(wanted)
    return folder
