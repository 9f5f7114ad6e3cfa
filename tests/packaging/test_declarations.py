"""pyproject.toml, the lock files and fly.toml agree with the code."""

import ast
import itertools
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from app.sandbox.tiers import TIERS
from app.settings import read_settings

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = PROJECT["project"]["dependencies"]
GROUPS = PROJECT["dependency-groups"]
CLIENT = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
CLIENT_DECLARED = CLIENT["dependencies"] + CLIENT["optional-dependencies"]["mcp"]


def imported_by(folder):
    for file in (ROOT / folder).rglob("*.py"):
        if {"inside", "recipe"}.isdisjoint(file.relative_to(ROOT).parts):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "lines"), [("app", DECLARED), ("client/tollbox", CLIENT_DECLARED)]
)
def test_every_library_that_is_imported_is_declared(folder, lines):
    declared = {canonicalize_name(Requirement(line).name) for line in lines}
    providers = packages_distributions()
    libraries = set(imported_by(folder)) - sys.stdlib_module_names - {"app", "tollbox"}

    assert "msgspec" in libraries
    for library in libraries:
        assert declared & set(map(canonicalize_name, providers.get(library, [library]))), library


def test_the_server_declares_all_that_the_client_does():
    assert set(CLIENT_DECLARED) <= set(DECLARED)


def test_the_server_uses_the_libraries_that_it_is_required_to():
    required = {"docker", "eth_account", "litestar", "msgspec", "structlog", "uvicorn", "web3"}

    assert required <= set(imported_by("app"))


def test_the_images_runtime_layer_copies_all_that_it_imports(tmp_path):
    layer = (ROOT / "Dockerfile").read_text().partition("python -um app.sandbox")[0]
    for sources, target in re.findall(r"(?m)^COPY (.+) /tmp/source/(\S+)$", layer):
        for source in (ROOT / each for each in sources.split()):
            (tmp_path / target).mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, tmp_path / target, dirs_exist_ok=True)
            else:
                shutil.copy(source, tmp_path / target)
    # With -S no .pth file is read, so an editable install cannot supply what is missing.
    words = [sys.executable, "-S", "-c", "import app.sandbox.__main__"]

    subprocess.run(
        words, cwd=tmp_path, env={"PYTHONPATH": sysconfig.get_path("purelib")}, check=True
    )


@pytest.mark.parametrize(
    ("lock", "more"),
    [("app", []), ("dev", GROUPS["dev"]), ("bench", GROUPS["dev"] + GROUPS["bench"])],
)
def test_a_lock_file_meets_pyproject_and_names_no_host(lock, more):
    text = (ROOT / f"requirements/{lock}.txt").read_text()
    pins = dict(line.split()[0].split("==") for line in text.splitlines() if line[0] != "#")

    assert "://" not in text
    for wanted in map(Requirement, DECLARED + more):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin, f"{wanted.name} is not locked: run `make lock`"
        assert pin in wanted.specifier


def test_fly_waits_for_the_longest_run_and_reaches_the_server():
    fly = tomllib.loads((ROOT / "fly.toml").read_text())
    service, longest = fly["http_service"], max(tier.seconds for tier in TIERS.values())

    assert read_settings(fly["env"]).port == service["internal_port"]
    assert fly["kill_timeout"] >= longest
    assert service["http_options"]["idle_timeout"] > longest


def test_flyctl_lowers_no_grace_period():
    checks = tomllib.loads((ROOT / "fly.toml").read_text())["http_service"]["checks"]

    assert max(int(each["grace_period"].removesuffix("s")) for each in checks) <= 60


def test_the_guide_runs_the_doctor_on_a_machine_of_the_servers_size():
    """`--vm-size` alone takes that size's default memory, whatever fly.toml says."""
    [machine] = tomllib.loads((ROOT / "fly.toml").read_text())["vm"]
    guide = (ROOT / "docs/deployment.md").read_text().replace("\\\n", "")
    [words] = [line.split() for line in guide.splitlines() if line.startswith("$ fly console")]
    options = dict(itertools.pairwise(words))

    assert options["--vm-size"] == machine["size"]
    assert int(options["--vm-memory"]) == int(machine["memory"].removesuffix("gb")) * 1024
