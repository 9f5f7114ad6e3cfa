"""A workspace from one start to its stop: its box, and the link to the guest program in it."""

import tempfile
from pathlib import Path

from app.sandbox.backends.box import Backend, BoxSpec, environment
from app.sandbox.guest import Guest, archive
from app.sandbox.tiers import SMALLEST, Tier
from app.workspaces.guest.network import PROXY_PORT
from app.workspaces.network import Network

_BOOT = Path(__file__).parent / "guest/boot.sh"
# What was typed may hold the secret URL, and a server in /sandbox would share it.
_HISTORIES = ("HISTFILE", "PYTHON_HISTORY", "NODE_REPL_HISTORY", "SQLITE_HISTORY", "LESSHISTFILE")


def _variables(backend: Backend, tier: Tier, network: Network) -> dict[str, str]:
    """The environment: installs and settings go to the disk, caches and histories to /tmp."""
    variables = environment(backend.runtime, tier)
    variables |= {
        "HOME": "/sandbox",
        "SHELL": "/bin/bash",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "XDG_CACHE_HOME": "/tmp/home/.cache",
        "MPLCONFIGDIR": "/tmp/home/.cache/matplotlib",
        "IPYTHONDIR": "/tmp/home/.ipython",
        "BOX_REGISTRIES": " ".join(network.through_gateway),
    }
    variables |= {name: f"/tmp/home/.{name.lower()}" for name in _HISTORIES}
    if not network.egress:  # Trying again could not help.
        variables |= {"PIP_RETRIES": "0", "NPM_CONFIG_FETCH_RETRIES": "0"}
    proxy = f"http://127.0.0.1:{PROXY_PORT}"
    proxied = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,127.0.0.1,::1"}
    for name, value in proxied.items() if network.egress else ():
        variables[name] = variables[name.lower()] = value
    return variables


class Session(Guest):
    def __init__(self, backend: Backend, tier: Tier, disk: Path, network: Network) -> None:
        variables = _variables(backend, tier, network)
        spec = BoxSpec(tier, (_BOOT.read_text(),), variables, disk.absolute())
        program = archive("app.workspaces.guest", "app.packages.guest.relay")
        super().__init__(backend, spec, program, network.serve)
        self.stop_reason = "crashed"
        """Why it broke. Whoever closes it on purpose says so first."""


async def try_out(backend: Backend, folder: Path) -> None:
    """Starts a workspace with a disk in `folder`, and removes it. Raises SandboxError."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        session = Session(backend, SMALLEST, Path(scratch, "trial"), Network())
        try:
            await session.start()
        finally:
            await session.close()
