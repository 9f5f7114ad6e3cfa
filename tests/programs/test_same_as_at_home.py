"""Each program in cases/ gives the same streams and exit code in a sandbox as outside one."""

import asyncio
import re
import subprocess

import pytest

from app.sandbox.runtime import image_name
from harness.npm import node_modules
from harness.plain import run_plainly
from tests.programs.differential import cases

# tsx wraps a file in a function, loads it by code of its own, and puts the caret elsewhere.
LOADERS_OWN = re.compile(r"^ +(at (?!\w+ \(/tmp/work/).*|\^)\n", re.MULTILINE)


@pytest.fixture(scope="module")
def both(run, each_backend, tmp_path_factory):
    """Runs a program in a sandbox and outside one, on the same Node: an image has its base's."""
    folder = tmp_path_factory.mktemp("node")
    if each_backend.backend == "docker":
        command = ["docker", "run", "--rm", "--network=none", image_name(each_backend.packages)]
        with (folder / "node").open("wb") as node:
            subprocess.run([*command, "cat", "/opt/tollbox/bin/node"], stdout=node, check=True)
        (folder / "node").chmod(0o755)

    async def run_both(fields, **plainly):
        sandboxed, plain = await asyncio.gather(
            run(**fields), asyncio.to_thread(run_plainly, **fields, **plainly, first_on_path=folder)
        )
        if each_backend.backend == "docker":
            for result in (sandboxed, plain):  # Builds of Node name this frame differently.
                result["stderr"] = result["stderr"].replace("Module._extensions..js", "Object..js")
            plain["stderr"] = plain["stderr"].replace(f"{each_backend.home}/", "/opt/tollbox/")
        return {name: sandboxed[name] for name in plain}, plain

    return run_both


@pytest.mark.parametrize(("fields", "exit_code"), list(cases("python", "javascript", "bash")))
async def test_a_program_behaves_as_on_the_plain_interpreter(both, fields, exit_code):
    sandboxed, plain = await both(fields)

    assert plain["exitCode"] == exit_code, plain
    assert sandboxed == plain


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "exit_code"), list(cases("typescript")))
async def test_typescript_behaves_as_on_tsx(both, fields, exit_code):
    sandboxed, plain = await both(fields, command=node_modules() / ".bin/tsx")

    assert plain["exitCode"] == exit_code, plain
    assert "/inside/" not in sandboxed["stderr"]
    for result in (sandboxed, plain):
        result["stderr"] = LOADERS_OWN.sub("", result["stderr"])
    assert sandboxed == plain
