"""Installs requirements into a folder of this box, with uv or npm."""

import asyncio
import json
import os
import re
import shutil
import sys
from pathlib import Path

from app.packages.guest.relay import NPM_SETTINGS, PYPI_URL
from app.sandbox.mux import Channel

FOLDER = Path("/tmp/work/node_modules")
"""It has this name for Python too."""
_RUNTIME = Path(sys.executable).parents[2]
_SAID = 1500
_UV = {"UV_DEFAULT_INDEX": PYPI_URL, "UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "120"}
_UV |= {"UV_PYTHON_DOWNLOADS": "never", "UV_CONCURRENT_DOWNLOADS": "16", "NO_COLOR": "1"}
# uv sizes these from the host's cores, which on a large one would pass the limit of processes.
_UV |= dict.fromkeys(("UV_CONCURRENT_INSTALLS", "UV_CONCURRENT_BUILDS"), "2")


class FailedError(Exception):
    """The message is the end of what the installer printed."""


async def _run(*command: object, environment: dict[str, str] | None = None) -> str:
    process = await asyncio.create_subprocess_exec(
        *map(str, command),
        env=os.environ | (environment or {}),
        cwd=FOLDER.parent,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    printed = (await process.communicate())[0].decode(errors="replace")
    if process.returncode:
        noise = r"(?m)^(Using |warning|npm warn|npm notice|npm error A complete log).*\n"
        said = re.sub(noise, "", printed).strip()
        said = said if len(said) < _SAID else f"{said[: _SAID // 2]} ... {said[-_SAID // 2 :]}"
        raise FailedError("out of memory" if process.returncode in (-9, 137) else said)
    return printed


async def pypi(_: Channel, requirements: list[str], python: str) -> object:
    """Adds only what the runtime lacks, or has in another version."""
    install = (_RUNTIME / "python/bin/uv", "pip", "install", "--python", shutil.which(python))
    planning = (*install, "--dry-run", "--break-system-packages", "--", *requirements)
    plan = await _run(*planning, environment=_UV)
    # It would also put back, in the same version, what depends on a package that changes.
    added, removed = (set(re.findall(rf"(?m)^ [{sign}] (\S+==\S+)", plan)) for sign in "+-")
    versions = sorted(added - removed)
    FOLDER.mkdir()
    if versions:
        options = ("--no-deps", "--compile-bytecode", "--target", FOLDER)
        await _run(*install, *options, "--", *versions, environment=_UV)
        await _run("sh", _RUNTIME / "inside/adapt_libraries.sh", python, FOLDER)
    # The mark by which tollbox_site.py knows the Python that this is for.
    tag = await _run(python, "-I", "-S", "-c", "import sys; print(sys.implementation.cache_tag)")
    (FOLDER / f".{tag.strip()}").touch()
    return {"versions": versions}


async def npm(_: Channel, requirements: list[str], scripts: bool = False) -> object:
    """No code of a package runs until it is called again, with `scripts`."""
    node = Path(os.path.realpath(_RUNTIME / "bin/node")).parents[1]
    settings = NPM_SETTINGS | {"fetch-retries": "0", "nodedir": str(node), "yes": "false"}
    options = [f"--{name}={value}" for name, value in settings.items()]
    if not scripts:
        parts = (each[1:].partition("@") for each in requirements)
        wanted = {
            it[0] + name: v or "*" for it, (name, _, v) in zip(requirements, parts, strict=True)
        }
        FOLDER.with_name("package.json").write_text(json.dumps({"dependencies": wanted}))
    command = ["ci"] if scripts else ["install", "--ignore-scripts"]
    await _run(_RUNTIME / "node_modules/.bin/npm", *command, *options)
    tree = json.loads((FOLDER / ".package-lock.json").read_bytes())["packages"]
    found = {
        f"{path.rpartition('node_modules/')[2]}@{it.get('version')}" for path, it in tree.items()
    }
    has_scripts = any(it.get("hasInstallScript") for it in tree.values())
    return {"versions": [f"npm:{each}" for each in sorted(found)], "has_scripts": has_scripts}
