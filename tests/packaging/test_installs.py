"""Tollbox installed away from its checkout, with nothing but what it declares."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from app.sandbox.toolchain import UV, run
from app.web import contract
from tests.support import services
from tests.support.services import Service, as_process, on_chain, variables
from tests.support.wallets import PRICE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
BUYER = """
import sys, tollbox
assert tollbox.__file__.startswith(sys.prefix)
print(tollbox.Client(sys.argv[1]).run("print(6 * 7)").output, end="")
"""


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
    source, chain, isolation, tmp_path, monkeypatch
):
    venv, (arguments, files) = tmp_path / "venv", source(tmp_path)
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--python", venv, *arguments)
    [package] = venv.glob("lib/*/site-packages/app")
    assert [f for f in files.split() if not (package / f.removeprefix("app/")).exists()] == []

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(services, "TOLLBOX", [venv / "bin/tollbox"])
    service = Service(chain, on_chain(chain, tmp_path / "data", pool_mib=32))
    with as_process(["serve"], service.given, tmp_path / "log"):
        async with service.http:
            example = contract.schema("execute-request")["examples"][0]
            reply = await service.execute(example, service.wallet().pay())
            pages = [await service.http.get(path) for path in ("/", "/llms.txt", "/openapi.json")]
        bought = await asyncio.to_thread(
            subprocess.check_output,
            [venv / "bin/python", "-c", BUYER, service.url],
            env=variables(wallet_key=service.wallet().account.key.hex()),
            text=True,
        )

    assert (reply.json()["output"], bought) == ("6\n", "42\n")
    assert service.revenue() == 2 * PRICE
    assert [page.status_code for page in pages] == [200, 200, 200]
