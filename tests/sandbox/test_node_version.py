"""Which Node a runtime is built with."""

import pytest

from app.sandbox import toolchain
from app.sandbox.program import SandboxError


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Where Node comes from, on a system that has `version`."""

    def choose(version, *, reachable=True, **options):
        system = tmp_path / "system/bin/node"
        system.parent.mkdir(parents=True)
        system.write_text(f"#!/bin/sh\necho v{version}\n")
        system.chmod(0o755)
        system.with_name("npm").touch()

        def fetch(*command):
            assert "nodejs=24" in command
            if not reachable:
                raise SandboxError("it failed:\nno route to host\n")

        monkeypatch.setattr(toolchain, "_SYSTEM_NODES", (system,))
        monkeypatch.setattr(toolchain, "run", fetch)
        return toolchain.node(tmp_path, print, **options).parents[1].name

    return choose


@pytest.mark.parametrize(
    ("version", "for_machine", "for_image"),
    [
        ("18.20.4", "conda-node-24", "conda-node-24"),
        ("20.18.3", "conda-node-24", "conda-node-24"),
        ("20.19.0", "conda-node-24", "system"),
        ("21.7.3", "conda-node-24", "conda-node-24"),
        ("22.12.0", "conda-node-24", "system"),
        ("24.0.0", "system", "system"),
        ("26.1.0", "system", "system"),
    ],
)
@pytest.mark.parametrize("is_image", [False, True])
def test_an_older_node_is_kept_only_in_an_image(choose, version, for_machine, for_image, is_image):
    assert choose(version, accept_older=is_image) == (for_image if is_image else for_machine)


def test_without_conda_forge_set_up_fails_and_takes_no_older_node(choose):
    with pytest.raises(SandboxError, match="no route to host"):
        choose("20.20.2", reachable=False)


async def test_programs_get_node_24_unless_a_base_image_has_its_own(runner):
    version = await runner.saw("console.log(parseInt(process.versions.node))", "javascript")

    assert version >= (24 if runner.isolation.backend == "native" else 20)


async def test_node_starts_from_a_snapshot_and_shares_no_seed(runner):
    code = """
        const built = process.config.variables.node_use_node_snapshot;
        const given = require("fs").readFileSync("/proc/self/cmdline").includes("--snapshot-blob");
        console.log(JSON.stringify([built || given, Math.random()]));
    """
    first, second = [await runner.saw(code, "javascript") for _ in range(2)]

    assert first[0] is True
    assert first[1] != second[1]
