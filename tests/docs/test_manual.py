"""The manual's snippets run, and its links lead somewhere."""

import re

import httpx
import pytest
from eth_account import Account

from app.devnet.anvil import free_port
from tests.support.commands import run_command
from tests.support.manual import PAGES, grading_recipe, run_snippet, snippets
from tests.support.services import as_process, variables

# tests/executions/test_grading_recipe.py runs the one that is left out.
SNIPPETS = [each for each in snippets() if each.values[1] != grading_recipe()]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A server's URL, and the settings of someone with a funded wallet and a key."""
    folder, wallet = tmp_path_factory.mktemp("manual"), Account.create()
    given = {"port": free_port(), "data_dir": folder / "data", "pool_mib": 32}
    url = f"http://localhost:{given['port']}"
    with as_process(["dev"], given, folder / "log", forked=True):
        httpx.post(f"{url}/dev/faucet", json={"address": wallet.address}).raise_for_status()
        issued = run_command(["agents", "issue", "reader", "--amount", 20], variables(**given))
        key = re.search(r"tb_[\w-]+", issued.stdout)
        yield url, {"wallet_key": wallet.key.hex(), "api_key": key[0]}


@pytest.mark.parametrize(("language", "code"), SNIPPETS)
@pytest.mark.slow
async def test_a_snippet_runs(reader, tmp_path, language, code):
    url, settings = reader
    await run_snippet(language, code, url, tmp_path, **settings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
