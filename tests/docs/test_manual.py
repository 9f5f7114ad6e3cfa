"""The manual's snippets run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from eth_account import Account

from app.devnet.anvil import free_port
from tests.support.services import TOLLBOX, as_process, variables

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-eo", "pipefail", "-c"]}
SNIPPETS = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(
        re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    )
]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A server's URL, and the environment of someone with a funded wallet and a key."""
    folder, wallet = tmp_path_factory.mktemp("manual"), Account.create()
    given = {"port": free_port(), "data_dir": folder / "data", "pool_mib": 32}
    url = f"http://localhost:{given['port']}"
    with as_process(["dev"], given, folder / "log"):
        httpx.post(f"{url}/dev/faucet", json={"address": wallet.address}).raise_for_status()
        issue = [*TOLLBOX, "agents", "issue", "reader", "--amount", "20"]
        key = re.search(
            r"tb_[\w-]+", subprocess.check_output(issue, env=variables(**given), text=True)
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield url, variables(wallet_key=wallet.key.hex(), api_key=key[0]) | {"PATH": path}


@pytest.mark.parametrize(("language", "code"), SNIPPETS)
def test_a_snippet_runs(reader, tmp_path, language, code):
    url, environment = reader
    command = [
        *RUNNERS[language],
        code.replace("http://localhost:3000", url).replace("localhost:3000", url[7:]),
    ]
    done = subprocess.run(
        command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip()
    assert not re.search(r'"success": ?false|"error":', done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
