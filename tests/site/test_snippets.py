"""The examples on the landing page and the API page run as they are shown."""

import asyncio
import html
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from eth_account import Account
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from app.devnet.anvil import free_port
from harness import npm
from harness.channels import FUNDS
from harness.services import api_key, as_process, eventually, program
from harness.wallets import PRICE
from tests.support.pages import read

SOURCE = "https://git.example/tollbox"
SLOW = pytest.mark.slow
BY_WALLET = ["python", pytest.param("javascript", marks=SLOW)]
PREFIXES = ["", pytest.param("0x", marks=SLOW)]
ENVIRONMENT = {name: it for name, it in os.environ.items() if not name.startswith("TOLLBOX_")} | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "no_proxy": "localhost,127.0.0.1",
}


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(metered=True, source_url=SOURCE)


@pytest.fixture(scope="module")
async def dear_service(start_shared_service):
    """Its runs cost more than any client pays unless told to."""
    return await start_shared_service(metered=True, prices="1.5", source_url=SOURCE)


def snippets_in(page):
    found = re.findall(r'<pre id="([\w-]+)"[^>]*>(.*?)</pre>', page, re.DOTALL)
    # The packages that this line installs are here already.
    return {name: re.sub("^python3 -m venv.*", "", html.unescape(code)) for name, code in found}


async def snippet(service, name, path="/"):
    return snippets_in(await read(service, path))[name]


@pytest.fixture
def run(tmp_path):
    """`await run(name, code, **variables)` runs code as the snippet of that name is run."""

    async def run(name, code, *arguments, **variables):
        command = (
            ["sh", "-ec", code] if name in ("wallet", "curl", "chart") else ["python", "-c", code]
        )
        if name == "javascript":
            if not (tmp_path / "node_modules").exists():
                (tmp_path / "node_modules").symlink_to(npm.node_modules())
            (tmp_path / "run.mjs").write_text(code)
            command = [npm.node(), "run.mjs", *arguments]
        given = ENVIRONMENT | {"XDG_CONFIG_HOME": os.environ["XDG_CONFIG_HOME"]} | variables
        options = {"env": given, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, **options)

    return run


def printed(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
async def key(run, tmp_path):
    """The key of a wallet that the README's command has made."""
    printed(await run("wallet", "tollbox wallet new", XDG_CONFIG_HOME=str(tmp_path)))
    return (tmp_path / "tollbox/wallet.key").read_text().strip()


@pytest.fixture
def funded(key, chain):
    chain.mint(Account.from_key(key).address, FUNDS)
    return key


async def test_every_snippet_has_a_test_here(service):
    assert snippets_in(await read(service, "/") + await read(service, "/docs")).keys() == {
        *("wallet", "python", "javascript", "chart", "key", "curl", "channel", "notebook", "cases"),
        *("mcp-url", "mcp-stdio", "cap-python", "cap-javascript", "cap-v1"),
    }


async def test_the_wallet_snippet_prints_the_address_of_the_key_that_it_sets(service, run):
    code = await snippet(service, "wallet") + "\nprintenv TOLLBOX_WALLET_KEY"
    address, key = printed(await run("wallet", code)).split()
    assert Account.from_key(key).address == address


@SLOW
async def test_a_visitor_to_tollbox_dev_gets_from_nothing_to_a_result(run, tmp_path):
    given = {
        "port": free_port(),
        "data_dir": tmp_path / "data",
        "pool_mib": 32,
        "source_url": SOURCE,
    }
    with as_process(["dev"], given, tmp_path / "log", forked=True):
        page = printed(await run("curl", f"curl -sS localhost:{given['port']}"))
        shown = snippets_in(page)
        python = {name: f"python -c {shlex.quote(code)}" for name, code in shown.items()}
        steps = [shown["wallet"], python["python"], f'eval "$({python["key"]})"', shown["curl"]]
        output = printed(await run("wallet", "\necho\n".join([*steps, python["channel"]])))
    _, by_wallet, by_key, by_channel, _ = filter(None, output.splitlines())
    assert (by_wallet, json.loads(by_key)["output"], by_channel) == ("42", "42\n", "42")
    assert "circle.com" not in page


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", BY_WALLET)
async def test_the_readmes_wallet_pays_for_a_run(service, run, funded, name, prefix):
    done = await run(name, await snippet(service, name), TOLLBOX_WALLET_KEY=prefix + funded)
    left = service.chain.balance(Account.from_key(funded).address)
    assert (printed(done), left) == ("42", FUNDS - PRICE)


@pytest.mark.parametrize("prefix", PREFIXES)
async def test_the_readmes_wallet_buys_a_key_that_curl_pays_with(service, run, funded, prefix):
    bought = await run("key", await snippet(service, "key"), TOLLBOX_WALLET_KEY=prefix + funded)
    done = await run("curl", f"{printed(bought)}\n{await snippet(service, 'curl')}")
    answer = json.loads(printed(done))
    assert (answer["output"], answer["balance"]) == ("42\n", 0.08)


@SLOW
async def test_a_channel_costs_only_what_its_runs_used_also_a_second_time(service, run, funded):
    paid, code = 0, await snippet(service, "channel")
    for key in (funded, f"0x{funded}"):
        output = printed(await run("channel", code, TOLLBOX_WALLET_KEY=key))
        paid += int(re.match(r"42\s+Paid \$0\.(\d{6})", output)[1])
    address = Account.from_key(funded).address
    await eventually(lambda: service.chain.balance(address) == FUNDS - paid)
    assert 0 < paid < PRICE


@pytest.mark.parametrize(
    "name", [*BY_WALLET, *(pytest.param(name, marks=SLOW) for name in ("key", "channel"))]
)
async def test_an_empty_wallet_gets_the_servers_reason_and_a_failure(service, run, key, name):
    done = await run(name, await snippet(service, name), TOLLBOX_WALLET_KEY=key)
    assert (done.returncode, done.stdout) == (1, "")
    assert Account.from_key(key).address in done.stderr


async def test_curl_without_credit_or_a_key_gets_the_servers_reason_and_a_failure(service, run):
    _, header = await service.agent(funds=1)
    for key, code in {api_key(header): "insufficient_credit", "": "payment_required"}.items():
        done = await run("curl", await snippet(service, "curl"), TOLLBOX_API_KEY=key)
        assert (done.returncode, json.loads(done.stdout)["code"]) == (22, code)


async def test_the_request_given_to_zero_buys_a_run(service, start_service):
    """Zero's own client is not run. It pays only on Base."""
    shown = await snippet(await start_service(network="base", public_url=service.url), "zero")
    words = shlex.split(shown.partition("zero auth login\n")[2].replace("\\\n", ""))
    assert words[:2] == ["zero", "fetch"]
    body = words[words.index("-d") + 1]
    reply = await service.http.post(words[2], content=body, headers=service.wallet().pay())
    assert reply.json()["output"] == "42\n"


@pytest.mark.parametrize(
    ("name", "field", "value"), [("notebook", "output", "42\n"), ("cases", "passed", 2)]
)
async def test_a_request_that_is_shown_succeeds(service, name, field, value):
    request = json.loads(await snippet(service, name))
    answer = (await service.execute(request, service.wallet().pay())).json()
    assert (answer["success"], answer[field]) == (True, value)


async def test_the_api_pages_chart_is_drawn(service, run, tmp_path):
    key = api_key((await service.agent())[1])

    printed(await run("chart", await snippet(service, "chart", "/docs"), TOLLBOX_API_KEY=key))

    assert (tmp_path / "chart.png").read_bytes()[1:4] == b"PNG"


async def test_our_client_is_shown_only_with_where_to_get_it(service, start_service):
    without = await start_service(metered=True)
    for path in ("/", "/llms.txt"):
        assert f"git+{SOURCE}#subdirectory=client" in await read(service, path)
        assert not re.search(
            r'from tollbox|tollbox mcp|"command"|pip install tollbox', await read(without, path)
        )


async def mcp_configuration(service, name, key):
    shown = re.sub(r"YOUR_\w+", key, await snippet(service, name))
    return json.loads(shown)["mcpServers"]["tollbox"]


async def output_over_mcp(transport):
    async with Client(transport) as host:
        result = await host.call_tool("execute", program("print(6 * 7)"))
    assert not result.is_error, result.content
    return result.structured_content["output"]


async def test_an_mcp_host_pays_with_a_key(service):
    given = await mcp_configuration(service, "mcp-url", api_key((await service.agent())[1]))
    async with httpx2.AsyncClient(headers=given["headers"], timeout=60, trust_env=False) as http:
        transport = streamable_http_client(given["url"], http_client=http)
        assert await output_over_mcp(transport) == "42\n"


@SLOW
async def test_an_mcp_host_pays_with_the_readmes_wallet(service, dear_service, funded):
    for each in (service, dear_service):
        given = await mcp_configuration(each, "mcp-stdio", funded)
        started = StdioServerParameters(**given | {"env": ENVIRONMENT | given["env"]})
        assert await output_over_mcp(started) == "42\n"


@SLOW
@pytest.mark.parametrize("name", ["python", "javascript", "key", "channel"])
async def test_a_snippet_raises_its_clients_cap_to_the_price(dear_service, run, funded, name):
    output = printed(await run(name, await snippet(dear_service, name), TOLLBOX_WALLET_KEY=funded))
    if name == "key":
        done = await run("curl", f"{output}\n{await snippet(dear_service, 'curl')}")
        output = json.loads(printed(done))["output"]
    assert output.split()[0] == "42"


@SLOW
@pytest.mark.parametrize("name", ["python", "javascript"])
async def test_the_api_pages_line_lifts_a_stock_clients_cap(dear_service, run, funded, name):
    code, line = await snippet(dear_service, name), re.compile(r"payer\.set.*")
    raised = line.sub(await snippet(dear_service, f"cap-{name}", "/docs"), code)
    refused = await run(name, line.sub("", code), TOLLBOX_WALLET_KEY=funded)
    assert "$1" in refused.stderr
    assert printed(await run(name, raised, TOLLBOX_WALLET_KEY=funded)) == "42"


@SLOW
async def test_the_api_pages_line_lifts_the_cap_of_x402_fetch(dear_service, run, funded):
    code = (npm.CLIENTS / "fetch-v1.mjs").read_text()
    line = await snippet(dear_service, "cap-v1", "/docs")
    wallet = "const wallet = privateKeyToAccount(process.env.WALLET_KEY);"
    raised = re.sub("const paying = .*", wallet + line, code)
    call = (f"{dear_service.url}/api/execute", json.dumps(program("print(6 * 7)")))
    refused, done = [
        await run("javascript", each, *call, WALLET_KEY=f"0x{funded}") for each in (code, raised)
    ]
    assert "exceeds maximum" in refused.stderr
    assert json.loads(printed(done))["answer"]["output"] == "42\n"
