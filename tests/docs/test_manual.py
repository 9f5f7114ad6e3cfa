"""The manual's snippets run, its commands and settings exist, and its links lead somewhere."""

import json
import os
import pwd
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import httpx
import httpx2
import pytest
from aiohttp import test_utils, web
from eth_account import Account
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from app.cli import main
from app.devnet.anvil import free_port
from app.settings import PREFIX, Settings
from harness.commands import run_command
from harness.services import as_process, variables
from tests.support.manual import (
    OPENING,
    PAGES,
    ROOT,
    TOOL_LOOPS,
    blocks,
    grading_recipe,
    name_of,
    run_snippet,
    section,
    snippets,
)
from tollbox.cli.console import LazyCommand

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


@pytest.mark.slow
async def test_the_opening_leads_a_buyer_from_no_wallet_to_a_result_and_a_key(reader, tmp_path):
    steps = blocks(section(OPENING, "For a buyer"), "sh")
    done = await run_snippet("sh", "echo\n".join(steps), reader[0], tmp_path)
    assert done.stdout.split()[-2:] == ["6", "$5.00"]


@pytest.mark.slow
@pytest.mark.root
@pytest.mark.timeout(900)
def test_the_readme_leads_an_ordinary_user_from_a_git_url_to_a_result(reader):
    text, nobody = section(ROOT / "README.md", "One paid call"), pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(prefix="tollbox-buyer-") as home:
        subprocess.run(
            ["git", "clone", "--quiet", "--bare", "--no-local", ROOT, f"{home}/git"], check=True
        )
        subprocess.run(["chown", "-R", nobody.pw_name, home], check=True)
        install = re.sub(r"(?m)^\$ ", "", blocks(text, "console")[0])
        steps = install.replace("REPOSITORY", f"file://{home}/git") + blocks(text, "sh")[0]
        for_pip = {k: v for k, v in os.environ.items() if re.match("PIP_|SSL_|.*_proxy$", k, re.I)}

        done = subprocess.run(
            ["bash", "-ec", steps],
            env=for_pip | {"HOME": home, "PATH": "/usr/bin:/bin", "TOLLBOX_URL": reader[0]},
            cwd=home,
            user=nobody.pw_uid,
            group=nobody.pw_gid,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )

    assert done.stdout.split()[-2:] == ["$10.00", "6"], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("language", ["python", "ts"])
async def test_a_tool_loop_pays_for_what_its_model_asks(reader, tmp_path, monkeypatch, language):
    async def complete(request):
        chat = await request.json()
        last, name = chat["messages"][-1], chat["tools"][0]["function"]["name"]
        wanted = {"name": name, "arguments": json.dumps({"code": "print(7900 + 19)"})}
        message = {
            "content": None,
            "tool_calls": [{"id": "c1", "type": "function", "function": wanted}],
        }
        if last.get("tool_call_id") == "c1":
            message = {"content": f"It is {last['content']}"}
        return web.json_response({"choices": [{"message": {"role": "assistant"} | message}]})

    (model := web.Application()).router.add_post("/v1/chat/completions", complete)
    [code] = blocks(TOOL_LOOPS.read_text(), language)
    async with test_utils.TestServer(model) as server:
        given = {"MODEL_URL": str(server.make_url("/v1")), "MODEL_KEY": "any", "MODEL": "any"}
        for name, value in given.items():
            monkeypatch.setenv(name, value)
        done = await run_snippet(language, code, reader[0], tmp_path, **reader[1])

    assert done.stdout.strip() == "It is 7919"


@pytest.mark.slow
async def test_the_grading_example_prints_what_its_page_shows(reader, tmp_path):
    url, settings = reader
    text = section(ROOT / "docs/grading.md", "Grade solutions")
    done = await run_snippet("python", blocks(text, "python")[0], url, tmp_path, **settings)
    assert [done.stdout] == blocks(text, "text")


def mcp_configuration(heading, url, key):
    shown = blocks(section(ROOT / "docs/mcp.md", heading), "json")[0]
    filled = re.sub(r"YOUR_\w+", key, shown.replace("http://localhost:3000", url))
    return json.loads(filled)["mcpServers"]["tollbox"]


async def output_over_mcp(transport):
    async with Client(transport) as host:
        result = await host.call_tool("execute", {"language": "python", "code": "print(6 * 7)"})
    assert not result.is_error, result.content
    return result.structured_content["output"]


@pytest.mark.slow
async def test_the_mcp_configuration_with_a_wallet_buys_a_run(reader):
    url, settings = reader
    given = mcp_configuration("Connect a host", url, settings["wallet_key"])
    given["env"]["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert await output_over_mcp(StdioServerParameters(**given)) == "42\n"


@pytest.mark.slow
async def test_the_mcp_configuration_with_a_key_buys_a_run(reader):
    url, settings = reader
    given = mcp_configuration("Pay with a key", url, settings["api_key"])
    async with httpx2.AsyncClient(headers=given["headers"], timeout=60, trust_env=False) as http:
        transport = streamable_http_client(given["url"], http_client=http)
        assert await output_over_mcp(transport) == "42\n"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_commands_and_options_that_a_page_names_exist(page):
    """Also those that no test can run, because they need a real network or another host."""
    for line in re.findall(r'(?:[`"(]|[$#] |bin/|^)tollbox ([^`")#\n]*)', page.read_text(), re.M):
        command, words = main, line.split()
        while isinstance(command, click.Group) and words and words[0][0].isalpha():
            command = command.commands[words.pop(0)]
            command = command.load() if isinstance(command, LazyCommand) else command
        options = {"--help", *(name for each in command.params for name in each.opts)}
        assert {word for word in words if word.startswith("--")} <= options, line


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_settings_that_a_page_names_exist(page):
    known = {PREFIX + name.upper() for name in Settings.__struct_encode_fields__}
    mistyped_on_purpose = {"TOLLBOX_PAYTO"}
    assert set(re.findall(rf"{PREFIX}\w+", page.read_text())) <= known | mistyped_on_purpose


def test_the_opening_links_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", section(OPENING, "All pages")))
    assert linked == {page.name for page in PAGES} - {"README.md"}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings_that_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            prose = re.sub(r"(?ms)^```.*?^```", "", target.read_text().lower())
            headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
