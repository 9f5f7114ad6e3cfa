"""Everyday calls of the libraries that programs find."""

import tomllib
from pathlib import Path

import pytest

from app.sandbox.packages import PYTHON_LOCK, Packages
from app.sandbox.toolchain import RECIPE

pytestmark = pytest.mark.slow
CALLS = tomllib.loads(Path(__file__).with_name("libraries.toml").read_text())


@pytest.mark.parametrize("kind", CALLS)
async def test_pythons_libraries_work(run, kind):
    result = await run(CALLS[kind])

    assert (result["status"], result["output"]) == ("ok", "")


async def test_node_can_open_all_of_a_large_packages_modules_at_once(run):
    """It does so for the 1,262 modules of mathjs, if the disk is slow to answer."""
    code = 'for (let i = 0; i < 2000; i++) require("fs").openSync("/dev/null")'

    assert (await run(code, "javascript"))["status"] == "ok"
    assert (await run(code, "javascript", cases=[{}]))["passed"] == 1


@pytest.mark.parametrize("language", ["javascript", "typescript"])
async def test_javascripts_packages_work(run, language):
    code = """
        import _ from "lodash"; import { z } from "zod"; import { evaluate } from "mathjs";
        const [dayjs, yaml, Papa] = ["dayjs", "js-yaml", "papaparse"].map((name) => require(name));
        for (const name of ["axios", "cheerio", "date-fns", "decimal.js", "uuid"]) require(name);
        console.log(_.sum([1, 2]), z.string().parse("a"), evaluate("2^3"), dayjs(0).year(),
            yaml.load("a: 1").a, Papa.parse("a,b").data[0][1]);
    """
    assert (await run(code, language))["output"] == "3 a 8 1970 1 b\n"


def test_the_lock_has_every_listed_library_and_yields_to_an_operators_version(tmp_path):
    usual = Packages.read(None)
    usual.lock_python(tmp_path / "same")
    Packages(["numpy==2.3.5", "scipy"], [], []).lock_python(tmp_path / "own")

    named = usual.with_versions()
    assert (tmp_path / "same").read_text() == (RECIPE / PYTHON_LOCK).read_text()
    assert all(" " in each for each in named["python"] + named["npm"])
    [scipy] = [each.replace(" ", "==") for each in named["python"] if "scipy" in each]
    assert {"numpy==2.3.5", scipy} <= set((tmp_path / "own").read_text().split())


async def test_every_listed_library_imports(run):
    names = [each.partition("==")[0] for each in Packages.read(None).python]
    code = f"""
import importlib.metadata
owners = importlib.metadata.packages_distributions()
for name in {names}:
    own = importlib.metadata.distribution(name).name
    modules = [each for each, found in owners.items() if own in found and each.isidentifier()]
    __import__(min(modules, key=lambda each: (each.lower() != name.replace("-", "_"), len(each))))
"""
    result = await run(code, tier="premium")

    assert result["status"] == "ok", result["stderr"]
