"""Tollbox installed away from its checkout, with nothing but what it declares."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from app.sandbox.toolchain import UV, run
from harness import services
from harness.services import Service, as_process, on_chain, variables
from harness.wallets import PRICE
from tollbox.contract.message import PUBLISHED
from tollbox.contract.runs import ExecuteRequest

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
    return (*folder.glob("dist/*.whl"), *oldest), git("ls-files", "app")


def git_url():
    return f"git+{ROOT.as_uri()}@{git('rev-parse', 'HEAD').strip()}"


def from_git(_folder):
    locked = ("--constraint", ROOT / "requirements/app.txt")
    committed = git("ls-tree", "-r", "--name-only", "HEAD", "app")
    return (git_url(), *locked), committed


@pytest.mark.parametrize("source", [from_wheel, from_git])
async def test_an_install_is_whole_and_serves_a_paid_call(
    source, chain, isolation, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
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
            example = PUBLISHED[ExecuteRequest].examples[0]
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


async def test_the_client_installs_alone_and_buys(service, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv, source = tmp_path / "venv", f"{git_url()}#subdirectory=client"
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--python", venv, "-c", ROOT / "requirements/app.txt", source)
    [packages] = venv.glob("lib/*/site-packages")
    names = {each.name.partition("-")[0] for each in packages.glob("*.dist-info")}
    assert len(names) <= 36
    assert names.isdisjoint({"pyseccomp", "structlog", "uvloop"})
    assert not (packages / "app").exists()

    (tmp_path / "app.py").write_text("print(6 * 7)")
    given = variables(url=service.url, wallet_key=service.wallet().account.key.hex())

    def call(name, *words):
        command = [venv / "bin" / name, *words]
        return subprocess.run(
            command, env=given, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    bought = await asyncio.to_thread(call, "python", "-c", BUYER, service.url)
    ran = await asyncio.to_thread(call, "tollbox", "run", "app.py")

    assert (bought.stdout, ran.stdout) == ("42\n", "42\n"), bought.stderr + ran.stderr
    assert "pip install" in call("tollbox", "mcp").stderr
