"""A workspace from one start to its stop: its box, and the link to the guest program in it."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from app.sandbox.backends.box import Backend, BoxSpec, environment
from app.sandbox.guest import Guest, archive
from app.sandbox.mux import ClosedError
from app.sandbox.tiers import SMALLEST, Tier
from app.workspaces import guest_replies
from app.workspaces.guest.network import PROXY_PORT
from app.workspaces.network import Network
from tollbox.contract.errors import ApiError

_ASKING_SECONDS = 5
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


class Shell(Struct):
    name: Annotated[str, Meta(pattern=r"\A[\w-]{1,64}\Z")]
    program: str
    viewers: int


class Shells(Struct):
    shells: list[Shell] = []
    is_in_use: bool = False
    """Whether someone has one open while a program runs in its foreground."""


class Session(Guest):
    def __init__(self, backend: Backend, tier: Tier, disk: Path, network: Network) -> None:
        variables = _variables(backend, tier, network)
        spec = BoxSpec(tier, (_BOOT.read_text(),), variables, disk.absolute())
        program = archive("app.workspaces.guest", "app.packages.guest.relay")
        super().__init__(backend, spec, program, network.serve)
        self.stop_reason = "crashed"
        """Why it broke. Whoever closes it on purpose says so first."""

    async def shells(self) -> Shells:
        """Asking does not count as a use. There are none if it gives no answer."""
        with (
            suppress(ClosedError, TimeoutError, ApiError),
            self.mux.open(do="list_shells") as channel,
        ):
            async with asyncio.timeout(_ASKING_SECONDS):
                return await guest_replies.head(channel, Shells, "The shells")
        return Shells()


async def try_out(backend: Backend, folder: Path) -> None:
    """Starts a workspace with a disk in `folder`, and removes it. Raises SandboxError."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        session = Session(backend, SMALLEST, Path(scratch, "trial"), Network())
        try:
            await session.start()
        finally:
            await session.close()
