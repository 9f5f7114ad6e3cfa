"""A bought workspace through the buyer's commands, the async client and `tollbox mcp`."""

import asyncio
import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from harness.commands import run_command
from harness.services import TOLLBOX, api_key, eventually, variables
from tollbox import AsyncClient, payer, streams
from tollbox.cli import transfers

PRICE, OWNED = 50_000, "/api/agents/me/workspaces"


@pytest.fixture(scope="module")
async def service(start_shared_service):
    return await start_shared_service(slots=16, workspace_minutes=4)


@pytest.fixture
def wallet(service):
    return service.wallet()


@pytest.fixture
def given(service, wallet):
    return variables(url=service.url, wallet_key=wallet.account.key.hex())


@pytest.fixture
def spent(service, wallet):
    return lambda: 10_000_000 - service.chain.balance(wallet.address)


@pytest.fixture
def workspaces(given, tmp_path):
    async def run(*words, typed="", code=0):
        done = await asyncio.to_thread(run_command, ["workspaces", *words], given, tmp_path, typed)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done.stdout

    return run


def tree(folder):
    return {
        str(it.relative_to(folder)): it.is_file() and it.read_bytes() for it in folder.rglob("*")
    }


async def test_a_wallet_buys_uses_extends_and_removes_one(
    workspaces, spent, tmp_path, config_folder
):
    (tmp_path / "up/empty").mkdir(parents=True)
    (tmp_path / "up/a b%é.bin").write_bytes(os.urandom(600_000))
    (tmp_path / "up/nothing").touch()
    name = (await workspaces("buy", "--tier", "basic")).strip()

    await workspaces("cp", "up", ":")
    assert (
        await workspaces("run", "cat; ln -s /etc/passwd up/link; exit 3", typed="in", code=3)
        == "in"
    )
    assert await workspaces("run", "-w", name[3:9], "printf", "%s|", "a b", "-c") == "a b|-c|"
    await workspaces("cp", f"{name}:up", "down")
    await workspaces("cp", ":absent", "down", code=1)
    await workspaces("extend")

    assert tree(tmp_path / "down") == tree(tmp_path / "up")
    shutil.rmtree(config_folder)  # As on another machine.
    [listed] = json.loads(await workspaces("list", "--json"))
    assert (listed["workspaceId"], listed["secondsLeft"] > 240, spent()) == (name, True, 2 * PRICE)
    await workspaces("run", "true", code=1)
    await workspaces("url", name, "--new")
    assert await workspaces("run", "ls") == "up\n"
    await workspaces("remove", name, typed="n\n", code=1)
    await workspaces("remove", name, "--yes")
    assert await workspaces("list") == ""


async def test_a_terminal_joins_its_shell(workspaces, given):
    await workspaces("buy", "--tier", "basic")
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    streams, screen = dict.fromkeys(("stdin", "stdout", "stderr"), theirs), bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    command = subprocess.Popen([*TOLLBOX, "workspaces", "shell"], env=given, **streams)
    try:
        os.write(ours, b"echo $((6 * 7))x; exit\n")
        await eventually(lambda: shows(b"42x") or command.poll() is not None, 90)
        assert shows(b"42x"), screen
        assert await asyncio.to_thread(command.wait, 60) == 0
    finally:
        command.kill()
        os.close(ours)
        os.close(theirs)
    await workspaces("shell", code=1)


async def test_the_async_client_streams_from_one_and_shows_progress(
    service, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(transfers, "_QUIET_SECONDS", 0)
    (file := tmp_path / "large").write_bytes(bytes(3 * 2**20))
    first = asyncio.Event()

    async with AsyncClient(service.url, api_key=api_key((await service.agent())[1])) as client:
        workspace = await client.buy_workspace("basic")
        waits = "echo one; until [ -e large ]; do sleep 0.05; done; echo two"
        running = asyncio.create_task(workspace.exec(waits, on_output=lambda *_: first.set()))
        await first.wait()
        await asyncio.to_thread(transfers.upload, workspace.blocking, file, "")

        assert (await running).stdout == "one\ntwo\n"
        assert (await (await workspace.start("echo job")).read(30)).output == "job\n"
        assert (await client.extend(workspace)).seconds_left > 240
        await workspace.remove()
    assert "3.0 of 3.0 MiB" in capsys.readouterr().err


async def test_a_dropped_stream_ends_in_the_result_of_one_run(service, monkeypatch):
    real, pieces = streams._events, []

    def cut_after_one(reply):
        yield next(real(reply))
        raise httpx.ReadError("cut")

    monkeypatch.setattr(streams, "_events", cut_after_one)

    async with AsyncClient(service.url, api_key=api_key((await service.agent())[1])) as client:
        workspace = await client.buy_workspace("basic")
        command = "echo one; echo ran >> log; sleep 0.2; cat log"
        result = await workspace.exec(command, on_output=lambda _, text: pieces.append(text))
        unknown = await service.http.get(f"{workspace.url}/exec/results/another")
        await workspace.remove()

    assert ("".join(pieces), result.stdout, unknown.status_code) == (
        "one\nran\n",
        "one\nran\n",
        404,
    )


async def test_only_a_fresh_signature_for_this_route_lists_a_wallets(service, wallet):
    bought = await service.http.post("/api/workspaces", headers=wallet.pay(PRICE))
    url, other = service.url + OWNED, service.wallet()

    def signed(who=wallet, method="GET", url=url, ahead=0):
        return payer.sign_request(who.account, method, url, ahead)

    forged = {
        "Authorization": signed(other)["Authorization"].replace(other.address, wallet.address)
    }
    wrong = [signed(ahead=-600), signed(ahead=3600), signed(method="POST"), forged]
    wrong += [signed(url=f"https://other.example{OWNED}"), {"Authorization": "Wallet 0x"}]
    renew = f"{url}/{bought.json()['workspaceId']}/url"

    assert {(await service.http.get(url, headers=each)).status_code for each in wrong} == {401}
    [own], none = [
        (await service.http.get(url, headers=signed(it))).json()["workspaces"]
        for it in (wallet, other)
    ]
    assert (own["tier"], none) == ("standard", [])
    assert (await service.http.post(renew, headers=signed(other, "POST", renew))).status_code == 404
    assert (await service.http.post(renew, headers=signed())).status_code == 401


@pytest.mark.slow
async def test_a_host_keeps_variables_and_files_within_the_bridges_budget(given, spent):
    def bridge(budget):
        words = ["-m", "app.cli", "mcp", "--budget", budget]
        return McpClient(StdioServerParameters(command=sys.executable, args=words, env=given))

    async def use(host, name, **arguments):
        result = await host.call_tool(name, arguments)
        assert not result.is_error, result.content
        return json.loads(result.content[0].text)

    cell = {"language": "python", "session": "main"}
    async with bridge("0.12") as host:
        tools = {each.name: each for each in (await host.list_tools()).tools}
        for refused in ({}, {"code": "1", "timeoutSecs": 300_000}):
            assert (await host.call_tool("execute", cell | refused)).is_error
        assert ("session" in tools["execute"].input_schema["properties"], spent()) == (True, 0)
        await use(host, "execute", code="x = 6", timeoutSecs=10, **cell)
        await use(
            host,
            "read-file",
            path=(await use(host, "write-file", path="a", content="kept"))["path"],
        )
        assert (await use(host, "execute", code="print(x * 7)", timeoutSecs=3600, **cell))[
            "stdout"
        ] == "42\n"
    assert spent() == 2 * PRICE

    async with bridge("0.01") as host, bridge("0.01") as beside:
        assert (await use(host, "workspace-execute", command="cat a"))["stdout"] == "kept"
        assert (await beside.call_tool("list-files", {})).is_error
    assert spent() == 2 * PRICE
