"""Tollbox installed away from its checkout, with nothing but what it declares."""

import subprocess
import sys
from pathlib import Path

import pytest

from app.http import contract
from app.sandbox.toolchain import UV, run
from tests.rig import services
from tests.rig.services import Shop, as_process, on_chain
from tests.rig.wallets import PRICE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


def git(*words):
    return subprocess.check_output(["git", "-C", ROOT, *words], text=True)


def from_wheel(folder):
    """By way of the source archive, and with the oldest libraries that pyproject.toml allows."""
    run(*UV, "build", "--out-dir", folder / "dist", ROOT)
    oldest = ("--resolution=lowest-direct", "--requirement", ROOT / "pyproject.toml")
    return (*folder.glob("dist/*.whl"), *oldest), git("ls-files", "app", "schemas")


def from_git(_folder):
    locked = ("--constraint", ROOT / "requirements/app.txt")
    committed = git("ls-tree", "-r", "--name-only", "HEAD", "app", "schemas")
    return (f"git+{ROOT.as_uri()}@{git('rev-parse', 'HEAD').strip()}", *locked), committed


@pytest.mark.parametrize("source", [from_wheel, from_git])
async def test_an_install_is_whole_and_serves_a_paid_call(
    source, chain, walls, tmp_path, monkeypatch
):
    venv, (arguments, files) = tmp_path / "venv", source(tmp_path)
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--python", venv, *arguments)
    [package] = venv.glob("lib/*/site-packages/app")
    assert [f for f in files.split() if not (package / f.removeprefix("app/")).exists()] == []

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(services, "TOLLBOX", [venv / "bin/tollbox"])
    shop = Shop(chain, on_chain(chain, tmp_path / "data", pool_mib=32))
    with as_process(["serve"], shop.given, tmp_path / "log"):
        async with shop.http:
            example = contract.schema("execute-request")["examples"][0]
            reply = await shop.execute(example, shop.wallet().pay())
            pages = [await shop.http.get(path) for path in ("/", "/llms.txt", "/openapi.json")]

    assert reply.json()["output"] == "6\n"
    assert shop.takings() == PRICE
    assert [page.status_code for page in pages] == [200, 200, 200]
